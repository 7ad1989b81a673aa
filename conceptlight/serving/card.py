"""`model/README.md`: what someone who is handed the model must know, as a model card of the Hugging Face Hub."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import yaml

from conceptlight import __version__
from conceptlight.conformal.tuning import ALPHAS
from conceptlight.errors import some_of
from conceptlight.io.text import printable
from conceptlight.methods import BLACK_BOXES, model_title
from conceptlight.metrics import key_at
from conceptlight.report.words import counted, score_title
from conceptlight.runs.run_state import GUIDED_BY_TEST, GUIDED_WARNING
from conceptlight.serving.model_folder import StoredModel

CARD_FILE = "README.md"

_MOST_CONCEPTS = 40  # Of one class.


@dataclass(frozen=True)
class Origins:
    """What the model's own files do not say. None of it may hold a path.

    Attributes:
        images: How many each split has.
        encoder: The name of the pretrained network, if it was pretrained.
        corrections: Such as "2 images excluded".
    """

    dataset: str
    images: Mapping[str, int]
    encoder: str | None
    licence: str | None
    corrections: Sequence[str]


def card(model: StoredModel, metrics: Mapping[str, float], origins: Origins) -> str:
    about: dict[str, object] = {"library_name": "conceptlight", "pipeline_tag": "image-classification"}
    about |= {"tags": ["conceptlight", model.name, "conformal-prediction", "interpretability"]}
    if origins.encoder and re.fullmatch(r"[\w.-]+/[\w.-]+", origins.encoder):
        about["base_model"] = origins.encoder
    sections = {
        "Use": _use(model),
        "Data": _data(model, origins),
        "Figures": _figures(model, metrics),
        "The guarantee": _guarantee(model),
        "Licence": _licence(origins),
        "Classes and their concepts": _classes(model),
    }
    title = f"# {model_title(model.name)} for {counted(len(model.class_names), 'class')}"
    lead = (
        "An image classifier that decides by concepts which a person can read, and gives prediction sets with a "
        f"coverage guarantee. It was trained with conceptlight {__version__}."
    )
    blocks = (block for heading, own in sections.items() for block in (f"## {heading}", *own))
    return f"---\n{yaml.safe_dump(about, sort_keys=False)}---\n\n" + "\n\n".join([title, lead, *blocks]) + "\n"


def _use(model: StoredModel) -> Iterator[str]:
    yield (
        "```python\nimport conceptlight\n\n"
        'model = conceptlight.load("OWNER/NAME")  # its name on the Hub, or this folder\n'
        '(answer,) = model.predict("photo.jpg", alpha=0.1)\nprint(answer.label, answer.prediction_set)\n'
        'print(model.explain("photo.jpg").sentence)\n```'
    )
    size = f"Images are resized to {model.preprocessing.height} x {model.preprocessing.width} pixels."
    yield size + " Crop them to their object first, as the training images were." * model.preprocessing.box_crops


def _data(model: StoredModel, origins: Origins) -> Iterator[str]:
    counts = ", ".join(f"{count:,} {split}" for split, count in origins.images.items() if count)
    yield f"{_plain(origins.dataset)}, with {counted(len(model.class_names), 'class')}. Images: {counts}."
    if origins.corrections:
        yield f"Its owner corrected the training: {', '.join(origins.corrections)}."
    yield "This folder holds no image. It does let someone who has a photo test whether the model has seen it."


def _figures(model: StoredModel, metrics: Mapping[str, float]) -> Iterator[str]:
    alphas = [alpha for alpha in ALPHAS if key_at(f"{model.name}/set_size", alpha) in metrics]
    rows = []
    for name in (each for each in (model.name, *BLACK_BOXES) if f"{each}/accuracy" in metrics):
        sets = ([metrics.get(key_at(f"{name}/{key}", alpha)) for key in ("set_size", "coverage")] for alpha in alphas)
        cells = ("-" if size is None else f"{size:.2f} classes, covers {covered:.1%}" for size, covered in sets)
        title = model_title(name) + (" (this model)" if name == model.name else " (a black box, to compare with)")
        rows.append([title, f"{metrics[f'{name}/accuracy']:.1%}", *cells])
    yield "Measured on the test images, with the calibration that `fit` made."
    yield _table(["", "Accuracy", *(f"Sets at alpha {alpha:g}" for alpha in alphas)], rows)
    if GUIDED_BY_TEST in metrics:
        yield f"**{GUIDED_WARNING}**"


def _guarantee(model: StoredModel) -> Iterator[str]:
    yield (
        "A prediction set holds the true class with a probability of at least 1 - alpha. The sets are made by the "
        f"{score_title(model.tuning.score)} score, and were calibrated on "
        f"{counted(len(model.calibration_labels), 'image')} that neither trained the model nor guided its "
        "corrections. The terms are:"
    )
    yield (
        "- Your images come from the same source as those, with the same mix of classes. If not, label some and run "
        "`conceptlight calibrate` on a copy of this folder. Any file in `calibrations/` is such a later calibration.\n"
        "- It holds on average over images and over calibration sets, and not for each image or each class.\n"
        "- It says nothing of an image that shows none of the classes, or of an answer whose concepts you have set."
    )


def _licence(origins: Origins) -> Iterator[str]:
    if origins.encoder:
        licence = f"is {_plain(origins.licence)}" if origins.licence else "is not on record here, so look it up"
        yield f"The weights include those of {_plain(origins.encoder)}, whose licence {licence}."
    else:
        yield "The weights include no pretrained ones."
    yield "The terms of the training images may also bind the model. conceptlight itself is under the MIT licence."


def _classes(model: StoredModel) -> Iterator[str]:
    owned, concepts = [list[str]() for _ in model.class_names], model.concept_list()
    for concept in concepts:
        for label in concept.classes:
            owned[label].append(_plain(concept.name) + r"\*" * bool(concept.wording.model_labelled_by))
    if by := next(filter(None, (each.wording.model_labelled_by for each in concepts)), None):
        yield rf"What has a \* is model-labelled, by {_plain(by)}, and no person has checked it."
    rows = zip(model.class_names, model.display_names, owned, strict=True)
    cells = [
        [_plain(shown) + f" ({_plain(name)})" * (name != shown), some_of(own, _MOST_CONCEPTS, " · ")]
        for name, shown, own in rows
    ]
    yield _table(["Class", "Concepts"], cells)


def _table(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [headings, ["---"] * len(headings), *rows])


def _plain(text: str) -> str:
    r"""A user's text, which Markdown then shows as it is.

    >>> print(_plain("a|b <i>*"))
    a\|b \<i\>\*
    """
    return re.sub(r"([\\`*_\[\]<>|&$~!#:@])", r"\\\1", printable(text))
