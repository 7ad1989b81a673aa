"""How well heatmaps find the parts that their concepts are about. Coordinates are shares of the image's sides."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import interpolate

from conceptlight.arrays import Array
from conceptlight.errors import require_at_least, require_share
from conceptlight.parts.marks import KEYPOINT_BOX, Part
from conceptlight.settings import harmless

POINTING_RADIUS = 0.15
_MATCHING_IOU = 0.5
_STEPS_IN_A_PATCH = 4


@dataclass(frozen=True)
class LocalizationSettings:
    """From heatmaps to boxes, and how often concepts are evaluated.

    Args:
        box_rule: A box encloses what lies above box_level times the peak, as in the paper, or the top box_level of all
            values, as in its supplement.
        box_level: See box_rule.
        every_n_epochs: Epochs between two points of the curves; 0 for none. The final model is always evaluated.
        transplants: How many test images get another class's part, to see whether the concepts follow; 0 for none.
    """

    box_rule: Literal["peak", "top"] = "peak"
    box_level: float = 0.6
    every_n_epochs: int = harmless(4)
    transplants: int = harmless(200)

    def __post_init__(self) -> None:
        require_share({"localization.box_level": self.box_level})
        require_at_least(0, {"localization.every_n_epochs": self.every_n_epochs})
        require_at_least(0, {"localization.transplants": self.transplants})


class Case(NamedTuple):
    """One heatmap of a concept that the image has, and whose part is visible."""

    image: int
    concept: int
    is_pointed_at: bool
    iou: float
    square_iou: float
    """That of a square of constant size at the peak, which knows nothing of the part's extent."""


def patch_centres(grid: tuple[int, int]) -> Tensor:
    """[P, 2]: x and y, row by row."""
    y, x = torch.meshgrid(*((torch.arange(n) + 0.5) / n for n in grid), indexing="ij")
    return torch.stack([x.flatten(), y.flatten()], dim=1)


def peaks(heatmaps: Tensor) -> Tensor:
    """[n, 2] for heatmaps [n, rows, columns]: the centre of the hottest patch."""
    return patch_centres((heatmaps.shape[1], heatmaps.shape[2]))[heatmaps.flatten(1).argmax(dim=1)]


def boxes(heatmaps: Tensor, settings: LocalizationSettings) -> Tensor:
    """[n, 4] for heatmaps [n, rows, columns], which are first enlarged bilinearly."""
    fine = interpolate(heatmaps[:, None], scale_factor=_STEPS_IN_A_PATCH, mode="bilinear")[:, 0]
    values = fine.flatten(1)
    if settings.box_rule == "peak":
        level = settings.box_level * values.amax(dim=1)
    else:
        level = values.topk(max(1, round(settings.box_level * values.shape[1])), dim=1).values[:, -1]
    is_hot = fine >= level[:, None, None]
    lines = [is_hot.any(dim=1).float(), is_hot.any(dim=2).float()]
    starts = [line.argmax(dim=1) / line.shape[1] for line in lines]
    ends = [1 - line.flip(1).argmax(dim=1) / line.shape[1] for line in lines]
    return torch.stack(starts + ends, dim=1)


def cases_of(
    image: int,
    heatmaps: Tensor,
    present: Array,
    concept_parts: Sequence[str | None],
    parts: Sequence[Part],
    settings: LocalizationSettings,
) -> list[Case]:
    """Judge one image's heatmaps [M, rows, columns]. Of two parts of one name, such as wings, the nearer counts."""
    from torchvision.ops import box_iou  # Here, so that `predict` need not wait for it.

    visible = defaultdict[str | None, list[Part]](list)
    for part in parts:
        visible[part.name].append(part)
    concepts = [j for j in np.flatnonzero(present).tolist() if concept_parts[j] in visible]
    if not concepts:
        return []
    found, true_boxes = peaks(heatmaps[concepts]), torch.tensor([part.box for part in parts]).float()
    squares = torch.cat([found - KEYPOINT_BOX / 2, found + KEYPOINT_BOX / 2], dim=1).clamp(0, 1)
    is_own = torch.tensor([[part.name == concept_parts[concept] for part in parts] for concept in concepts])
    ious = (
        (box_iou(each, true_boxes) * is_own).amax(dim=1).tolist()
        for each in (boxes(heatmaps[concepts], settings), squares)
    )
    return [
        Case(image, concept, any(_points_at(x, y, part) for part in visible[concept_parts[concept]]), *own)
        for concept, (x, y), *own in zip(concepts, found.tolist(), *ious, strict=True)
    ]


def _points_at(x: float, y: float, part: Part) -> bool:
    if part.point:
        return (x - part.point[0]) ** 2 + (y - part.point[1]) ** 2 <= POINTING_RADIUS**2
    left, top, right, bottom = part.box
    return left <= x <= right and top <= y <= bottom


def localization_metrics(
    cases: Sequence[Case], activations: Array, concept_parts: Sequence[str | None]
) -> dict[str, float]:
    """`pointing` over all cases, `map` and `miou` as means over the parts, and each of them as `<name>_<part>`.

    Args:
        activations: [N, M], the confidence of each concept's box in each image.
    """
    by_part: defaultdict[str | None, list[Case]] = defaultdict(list)
    for case in cases:
        by_part[concept_parts[case.concept]].append(case)
    scores = {
        part: {
            "pointing": fmean(case.is_pointed_at for case in own),
            "map": _mean_average_precision(own, activations),
            "miou": fmean(case.iou for case in own),
        }
        for part, own in by_part.items()
    }
    if not scores:
        return {}
    metrics = {"pointing": fmean(case.is_pointed_at for case in cases)}
    metrics |= {name: fmean(own[name] for own in scores.values()) for name in ("map", "miou")}
    return metrics | {f"{name}_{part}": value for part, own in scores.items() for name, value in own.items()}


def further_metrics(
    cases: Sequence[Case], activations: Array, concept_parts: Sequence[str | None], shown: Collection[int]
) -> dict[str, float]:
    """Pointing as a mean over the parts, pointing over the concepts whose place is `shown`, and the squares' mAP."""
    metrics = dict[str, float]()
    for prefix, own in {"": cases, "shown_": [case for case in cases if case.concept in shown]}.items():
        if own:
            scores = localization_metrics(own, activations, concept_parts)
            by_part = (value for key, value in scores.items() if key.startswith("pointing_"))
            metrics |= {f"{prefix}pointing": scores["pointing"], f"{prefix}part_mean_pointing": fmean(by_part)}
    if squares := [case._replace(iou=case.square_iou) for case in cases]:
        metrics["square_map"] = localization_metrics(squares, activations, concept_parts)["map"]
    return metrics


def _mean_average_precision(cases: Sequence[Case], activations: Array) -> float:
    """Over the concepts of `cases`. Each detects one box in every image, and is right only where a case matches."""
    by_concept = defaultdict(list)
    for case in cases:
        by_concept[case.concept].append(case)
    precisions = []
    for concept, own in by_concept.items():
        found = np.sort(activations[[case.image for case in own if case.iou >= _MATCHING_IOU], concept])
        everywhere = np.sort(activations[:, concept])
        # Boxes of equal confidence count as one step, so the order of the images does not matter.
        right, detected = (len(each) - np.searchsorted(each, found) for each in (found, everywhere))
        precisions.append((right / detected).sum() / len(own))
    return fmean(precisions)
