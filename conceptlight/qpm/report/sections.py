"""What `page.html` and `page.js` show of a QPM's concepts."""

from collections.abc import Sequence
from importlib import resources
from typing import Any

import numpy as np
import torch
from PIL import Image

from conceptlight.folds import even_sample
from conceptlight.qpm.concepts import ConceptSplit
from conceptlight.qpm.report.gallery import Card, Crop, Gallery, Tested
from conceptlight.qpm.report.gallery_figures import notes_on
from conceptlight.qpm.report.split_figures import outcome
from conceptlight.report.crops import side_by_side
from conceptlight.report.page import Embedded, as_base64, lossy
from conceptlight.report.pieces import Sections
from conceptlight.report.sheet import GAP, TILE
from conceptlight.serving.wording import Concept, phrase

_CROP_BYTES = 6_000_000  # For all crops together.
_MOST_DOTTED = 10_000


def of(split: ConceptSplit, concepts: Sequence[Concept], gallery: Gallery, tested: Tested) -> Sections:
    n_crops = sum(len(side) for contrast in gallery.contrasts for side in contrast)
    n_crops += sum(1 + len(card.details) for card in gallery.cards.values())

    def strip(pictures: Sequence[Image.Image]) -> Embedded | None:
        return lossy(side_by_side(pictures, TILE, GAP), _CROP_BYTES * len(pictures) / n_crops) if pictures else None

    def labelled(crops: Sequence[Crop]) -> tuple[Embedded | None, list[int]]:
        return strip([each.picture for each in crops]), [each.label for each in crops]

    def feature(number: int) -> dict[str, Any]:
        own = {index: concepts[index] for index in np.flatnonzero(split.concept_feature == number).tolist()}
        named = [each for each in own.values() if each.stem != f"concept {number}"]
        listed = [
            {"index": index, "notes": notes_on(each), "owners": each.classes}
            | {side: labelled(crops) for side, crops in gallery.contrasts[index]._asdict().items()}
            for index, each in own.items()
        ]
        return {"title": phrase(named) + _star(named), "outcome": outcome(split, number), "concepts": listed}

    def details(card: Card) -> list[dict[str, Any]]:
        owned = ([concepts[index] for index in detail.concepts] for detail in card.details)
        return [
            detail._asdict() | {"feature": own[0].feature, "phrase": phrase(own) + _star(own)}
            for detail, own in zip(card.details, owned, strict=True)
        ]

    values = {
        "features": [*map(feature, range(len(split.inactive_value)))],
        "cards": [
            (label, strip([card.photo, *(each.picture for each in card.details)]), details(card))
            for label, card in gallery.cards.items()
        ],
        "labelled_by": next(filter(None, (each.wording.model_labelled_by for each in concepts)), None),
    }
    owned = [np.flatnonzero(row).tolist() for row in split.concept_assignment]
    names = [each.name + _star([each]) for each in concepts]
    data: dict[str, Any] = {
        "concepts": names,
        "tags": [each.wording.tag for each in concepts],
        "tested": _for_dots(tested),
    }
    data["feature"] = split.concept_feature.tolist()
    return Sections(resources.files(__package__), values, data, owned)


def _for_dots(tested: Tested) -> dict[str, Any]:
    """A byte a value, from a presence of -1 to one of 2. Large classes are thinned."""
    rows = even_sample(torch.from_numpy(tested.labels), _MOST_DOTTED).numpy()
    values = np.rint(255 * np.clip((tested.presence[rows] + 1) / 3, 0, 1)).astype(np.uint8)
    images = {"labels": tested.labels[rows].tolist(), "predicted": tested.predicted[rows].tolist()}
    return {"values": as_base64(values.tobytes()), "images": images}


def _star(concepts: Sequence[Concept]) -> str:
    """The page says what it means."""
    return "*" * any(each.wording.model_labelled_by for each in concepts)
