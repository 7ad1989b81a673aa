"""A language model writes DOT-CBM's table of classes and concepts."""

import logging
from collections import Counter
from collections.abc import Callable
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from conceptlight import __version__
from conceptlight.concept_sets import LanguageModel, clip_scorer, prompts, read_captions
from conceptlight.concept_sets.candidates import read_examples
from conceptlight.concept_sets.class_names import read_classes
from conceptlight.concept_sets.output import OutFolder
from conceptlight.concept_sets.ranking import Scorer
from conceptlight.concept_sets.recipe import Outcome, Recipe, RecipeSettings
from conceptlight.concept_sets.selection import identical_classes
from conceptlight.concept_sets.settings import ModelSettings
from conceptlight.encoders.choice import TextEncoderSettings, embed_legible
from conceptlight.errors import InputError, first_line, require_at_least, some_of
from conceptlight.io.images import glance_at
from conceptlight.io.text_table import text_table
from conceptlight.models.loading_errors import remedy_for
from conceptlight.progress import progress_bar

if TYPE_CHECKING:
    from conceptlight_pipelines.dotcbm.concepts_data import TrainingData

log = logging.getLogger("conceptlight")


@dataclass(frozen=True)
class CaptionSettings:
    """An image-caption file, whose objects get candidates too and whose images rank them.

    Args:
        file: CC3M's TSV, or a CSV file with the columns caption and image. Web addresses are not fetched.
        limit: How many random captions to use.
        objects: How many of their objects to use, the commonest first.
    """

    file: Path | None = None
    limit: int = 1000
    objects: int = 200

    def __post_init__(self) -> None:
        require_at_least(1, {"captions.limit": self.limit, "captions.objects": self.objects})


@dataclass(frozen=True)
class Request:
    """The options of the `concepts` command.

    Attributes:
        of_fit: Those that name the data, for the record.
        read_data: Reads the training images of some classes, or of all.
        naming: The words for naming a QPM's features are asked for, and no table.
    """

    out: Path
    classes: Path | None
    examples: Path | None
    scorer: str | None
    dry_run: bool
    recipe: RecipeSettings
    llm: ModelSettings
    captions: CaptionSettings
    text_encoder: TextEncoderSettings
    of_fit: list[str]
    read_data: "Callable[[list[str] | None], TrainingData] | None"
    naming: bool = False

    def class_names(self) -> list[str]:
        listed = read_classes(self.classes) if self.classes else None
        return self.read_data(listed).classes if self.read_data else listed or []


def write_concepts(options: Request) -> None:
    folder = OutFolder(options.out)
    folder.refuse_to_lose_edits()
    recipe, split_seed = _recipe(options, folder)
    _say_what_is_coming(recipe, split_seed)
    if options.dry_run:
        _print_counts(recipe)
        return
    scorer = _load_what_could_fail_later(recipe, options)
    with folder.locked():
        outcome = recipe.run(scorer)
        record = _record(options, recipe, outcome, split_seed)
        table = folder.write(recipe.classes, outcome.concepts, outcome.answers, record)
    if unanswered := recipe.model.unanswered:
        raise InputError(
            f"There is no answer to {some_of(list(unanswered), 3)}. {folder.record_of(table)} has the replies.\n"
            f"Repeat the command to ask only that again. Or take {table}, which was made without it: "
            "fill in any empty cell, and rename the file."
        )
    served = record["llm"]["answered_by"]
    if others := [name for name in served if str(options.llm.model).casefold() not in name.casefold()]:
        log.warning("llm.model is %s, but the server calls its model %s.", options.llm.model, some_of(others))
    log.info("Wrote %s: %d classes and %d concepts, model-labelled.", table, *outcome.answers.shape)
    log.info("Read it and mend what is wrong. Then pass --concept_set.table %s to fit.", table)


def _recipe(options: Request, folder: OutFolder) -> tuple[Recipe, int | None]:
    """With the seed that split the data, if the training images depend on one."""
    classes = read_classes(options.classes) if options.classes else None
    examples = read_examples(options.examples) if options.examples else None
    data = options.read_data(classes) if options.read_data else None
    file, limit, held_out = options.captions.file, options.captions.limit, data.held_out if data else ()
    recipe = Recipe(
        LanguageModel(cache=folder.cache, **asdict(options.llm)),
        data.classes if data else classes or [],
        options.recipe,
        partial(embed_legible, options.text_encoder),
        examples,
        read_captions(file, limit, options.recipe.seed, leave_out=held_out) if file else (),
        options.captions.objects,
        data.pictures if data else (),
        uses_images=options.scorer is not None,
    )
    uses_training_images = recipe.ranking == "training images" or file is not None
    return recipe, data.split_seed if data and uses_training_images else None


def _say_what_is_coming(recipe: Recipe, split_seed: int | None) -> None:
    spoken = recipe.spoken_classes
    log.info("%d classes, put to the model as %s.", len(spoken), some_of([repr(name) for name in spoken], 3))
    if same := [repr(name) for name, count in Counter(spoken).items() if count > 1]:
        log.warning("Several classes are put to the model as %s, and will get the same answers.", some_of(same))
    if codes := [repr(name) for name in spoken if sum(map(str.isdigit, name)) > 2 * sum(map(str.isalpha, name))]:
        log.warning("The model knows a class only by its name, and these say little: %s. See --kind.", some_of(codes))
    if recipe.uses_images and (unseen := sum(caption.image is None for caption in recipe.captions)):
        log.info("%d captions name no image on this disk, so they give objects only.", unseen)
    if recipe.ranking == "division of the classes":
        log.info("No images are used, so concepts are ranked by how evenly they divide the classes.")
    else:
        log.info("Concepts are ranked by mutual information on the %s.", recipe.ranking)
    if split_seed is not None:
        log.info("A seed chose the training images. Give every fit --data.seed %d, so it tests on others.", split_seed)


def _print_counts(recipe: Recipe) -> None:
    counts = recipe.count()
    rows = [*counts, ("in all", sum(each.requests for each in counts), all(each.is_exact for each in counts))]
    log.info("Requests still to send, without those that have to be repeated:")
    cells = [[f"  {step}", "" if is_exact else "at most", f"{requests:,}"] for step, requests, is_exact in rows]
    log.info("%s", text_table(cells, gap=2))
    if recipe.settings.questions_per_request == 1 and rows[-1][1]:
        log.info("--questions_per_request 25 or a lower --per_object would need fewer.")


def _load_what_could_fail_later(recipe: Recipe, options: Request) -> Scorer | None:
    """Before any request is paid for."""
    try:
        recipe.embed(["a test"])
    except InputError as error:  # Its remedy is meant for fit.
        remedy = remedy_for(error, "--text_encoder.name", "The encoder words needs no download.")
        raise InputError(f"{first_line(error)}\n{remedy}") from error
    if options.scorer is None or recipe.ranking == "division of the classes":
        return None
    for caption in progress_bar("checking images", recipe.captions, unit="image"):
        if caption.image:
            glance_at(caption.image, None, 1)
    if recipe.ranking == "training images":
        for picture in progress_bar("checking images", recipe.drawn_images()[0], unit="image"):
            picture.open()
    return clip_scorer(options.scorer)


def _record(options: Request, recipe: Recipe, outcome: Outcome, split_seed: int | None) -> dict[str, Any]:
    candidates, file = outcome.candidates, options.captions.file
    return {
        "written": datetime.now(UTC).isoformat(timespec="seconds"),
        "conceptlight": __version__,
        "llm": recipe.model.describe(),
        "settings": {
            **asdict(options.recipe),
            "size": recipe.size,
            "relative": outcome.is_relative,
            "text_encoder": options.text_encoder.name,
            "scorer": None if recipe.ranking == "division of the classes" else options.scorer,
            "captions": asdict(options.captions) | {"file": str(file)} if file else None,
            "data": options.of_fit,
            "split_seed": split_seed,
        },
        "prompts": {
            **prompts.TEMPLATES,
            "object_examples": prompts.CAPTION_EXAMPLES,
            "concept_examples": recipe.examples or prompts.CONCEPT_EXAMPLES,
        },
        "ranked_by": recipe.ranking,
        "classes": dict(zip(recipe.classes, recipe.spoken_classes, strict=True)),
        "identical_classes": identical_classes(recipe.classes, outcome.answers),
        "objects": outcome.objects,
        "candidates": [
            {
                "name": name,
                "score": float(score),
                "is_chosen": name in outcome.concepts,
                "proposed_for": sorted(objects),
            }
            for (name, objects), score in zip(candidates.proposed_for.items(), outcome.scores, strict=True)
        ],
        "duplicates": candidates.merged,
        "unanswered": recipe.model.unanswered,
    }
