"""Why an image got its label: the terms of the logit, where each is seen, and what the runner-up lacks."""

import io
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from torch import Tensor

from conceptlight.errors import InputError
from conceptlight.io.files import replacing
from conceptlight.serving.examples import Examples
from conceptlight.serving.familiarity import Familiarity
from conceptlight.serving.model_folder import StoredModel, Term
from conceptlight.serving.prediction_sets import Answer
from conceptlight.serving.reasons import Difference, Reason, Reasoning

_FORMATS = ("png", "pdf", "svg", "jpg")
_LARGEST_SIDE = 448


@dataclass(frozen=True, eq=False)
class Explanation(Reasoning):
    """The reasoning for one image, which can be saved as a picture and shows itself in a notebook."""

    def to_dict(self) -> dict[str, Any]:
        """For JSON. Only the class's own concepts have their heatmap in it."""

        def described(reason: Reason) -> dict[str, Any]:
            heatmap = [[float(f"{value:.4g}") for value in row] for row in reason.heatmap] if reason.is_own else None
            examples = [{"file": str(each.file), "class_name": each.class_name} for each in reason.examples]
            return vars(reason) | {"heatmap": heatmap, "examples": examples}

        lists = {"concepts": [*map(described, self.concepts)], "differences": [*map(vars, self.differences)]}
        return {key: value for key, value in vars(self).items() if key != "image"} | lists

    def save(self, path: str | PathLike[str]) -> None:
        """As PNG, PDF, SVG or JPEG, by the name's ending."""
        if (kind := Path(path).suffix.lower().removeprefix(".").replace("jpeg", "jpg")) not in _FORMATS:
            raise InputError(f"{path}: the name must end in one of {', '.join(_FORMATS)}.")
        with replacing(Path(path).expanduser()) as temporary:
            temporary.write_bytes(self._drawn(kind))

    def _repr_png_(self) -> bytes:
        return self._drawn("png")

    def _drawn(self, kind: str) -> bytes:
        from conceptlight.serving.explanation_figure import drawing  # matplotlib is slow to import.

        file = io.BytesIO()
        with drawing(self) as figure:
            figure.savefig(file, format=kind)
        return file.getvalue()


def explain(
    model: StoredModel,
    examples: Examples,
    image: Image.Image,
    outputs: tuple[Tensor, Tensor, Tensor],
    *,
    answer: Answer,
    familiarity: Familiarity,
    versus: int | None,
    corrected: Collection[int],
    label_before: int | None,
) -> Explanation:
    """`outputs` are the image's features [K], maps and logits [C]."""
    (features, maps, logits), names = outputs, model.class_names
    label, second = logits.argsort(descending=True, stable=True)[:2].tolist()
    other = second if versus in (None, label) else versus
    assert other is not None
    (terms, bias), (other_terms, other_bias) = model.terms(features, label), model.terms(features, other)
    heatmaps, concepts = maps.numpy(force=True), [each for each in model.concept_list() if label in each.classes]

    def reason(term: Term) -> Reason:
        classes = {each for concept in concepts if concept.feature == term.feature for each in concept.classes}
        return Reason(
            name=term.name,
            value=term.value,
            share=term.share,
            is_own=term.is_own,
            is_corrected=term.feature in corrected,
            heatmap=np.array(heatmaps[term.feature]),
            examples=examples.of(term.feature, classes, names),
        )

    (small := image.copy()).thumbnail((_LARGEST_SIDE, _LARGEST_SIDE))
    return Explanation(
        label=names[label],
        **answer.named(names),
        **familiarity._asdict(),
        logit=logits[label].item(),
        bias=bias,
        concepts=[reason(term) for term in sorted(terms, key=lambda term: -term.share)],
        runner_up=names[other],
        runner_up_logit=logits[other].item(),
        runner_up_bias=other_bias,
        differences=_differences(terms, other_terms),
        label_before=None if label_before is None else names[label_before],
        image=small,
    )


def _differences(ours: Sequence[Term], theirs: Sequence[Term]) -> list[Difference]:
    own, other = ({term.feature: term for term in terms} for terms in (ours, theirs))
    found = []
    for feature in sorted(own.keys() | other.keys()):
        first, second = own.get(feature), other.get(feature)
        name = (first or other[feature]).name
        if second and not second.is_active:
            name = f"{first.name}, not {second.name}" if first else f"{second.name}, which is not seen"
        found.append(Difference(name, first.share if first else 0.0, second.share if second else 0.0))
    differing = [each for each in found if each.label_share != each.runner_up_share]
    return sorted(differing, key=lambda each: each.runner_up_share - each.label_share)
