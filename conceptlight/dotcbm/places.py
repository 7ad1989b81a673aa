"""How far each concept's heatmap can be taken for its part, and what to do where it cannot."""

from collections.abc import Sequence

from conceptlight.dotcbm.locating import TRUSTED
from conceptlight.dotcbm.model import DOTCBM
from conceptlight.metrics import keyed
from conceptlight.serving.wording import Place

MARK = "Mark the part in three training images, and train again with --data.keypoints FILE."
NAME = "It names no part, so it is read from the whole object. To give it one, set concept_set.parts."
GROUND = "This model may read it anywhere. To read it on its part, train with --grounding.enabled true."


def of_a_part(part: str | None, is_marked: bool, confidence: float | None) -> Place:
    """In a grounded model. Only a part that was looked for by its name has a confidence."""
    if is_marked:
        return Place("marked")
    if confidence is not None and confidence >= TRUSTED:
        return Place("from its name", confidence)
    return Place("unknown", confidence, MARK if part else NAME)


def of_adapters(model: DOTCBM) -> list[Place]:
    """In the paper's model, only keypoints tie a heatmap to its part."""
    taught = model.finder.is_about.any(dim=1).tolist() if model.finder else [False] * len(model.scale)
    return [Place("marked") if is_taught else Place("unknown", remedy=GROUND) for is_taught in taught]


def place_metrics(parts: Sequence[str | None], places: Sequence[Place]) -> dict[str, float]:
    counts = {
        "places_marked": sum(place.kind == "marked" for place in places),
        "places_from_names": sum(place.kind == "from its name" for place in places),
        "places_unknown": sum(not place.is_known for place in places),
        "concepts_about_a_part": sum(map(bool, parts)),
    }
    return keyed("dotcbm", {key: float(count) for key, count in counts.items()})
