"""The training images' part vectors as they would be if each fold had been left out of the whitening."""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from conceptlight.models.discriminant import ClassScatter
from conceptlight.parts.bans import Blindness
from conceptlight.parts.teacher import class_means

_IMAGES_JUDGED = 3000  # Once the folds so far hold so many, the others are spared.


class Fold(NamedTuple):
    """Whitened part vectors [n, G, d] with their labels: first of the folds that the whitening was fitted to."""

    learnt: Tensor
    learnt_labels: Tensor
    held: Tensor
    labels: Tensor

    def turned_to(self, means: Tensor) -> "Fold":
        """Rotated so that its class means lie near `means` [C, G, d]. A network for those then fits this fold too."""
        own = class_means(self.learnt, self.learnt_labels, len(means))
        left, _, right = torch.linalg.svd(torch.einsum("cgd,cge->gde", own, means))
        learnt, held = (torch.einsum("bgd,gde->bge", each, left @ right) for each in (self.learnt, self.held))
        return self._replace(learnt=learnt, held=held)


def whitening(
    vectors: Tensor, labels: Tensor, n_classes: int, shrinkage: float, blindness: Blindness | None = None
) -> tuple[Tensor, Tensor]:
    """Each part's centre [G, D], and its projection [G, D, d] onto the directions in which the class means differ."""
    centres, projections = [], []
    for part, own in enumerate(vectors.unbind(dim=1)):
        scatter = ClassScatter.of(own, labels, n_classes)
        rounding = scatter.whitening(shrinkage)
        if blindness:
            rounding = blindness.rounding(part, rounding)
            directions = blindness.directions(part, scatter.means @ rounding)
        else:
            directions = torch.linalg.svd(scatter.means @ rounding, full_matrices=False).Vh[: n_classes - 1]
        centres.append(scatter.centre)
        projections.append(rounding @ directions.T)
    return torch.stack(centres), torch.stack(projections)


def refitted(
    vectors: Tensor, labels: Tensor, n_classes: int, folds: Tensor, shrinkage: float, blindness: Blindness | None = None
) -> Iterator[Fold]:
    """From part vectors [N, G, D] that are not whitened."""
    n_judged = 0
    for fold in folds.unique():
        if n_judged < _IMAGES_JUDGED and not (is_held := folds == fold).all():
            centre, projection = whitening(vectors[~is_held], labels[~is_held], n_classes, shrinkage, blindness)
            whitened = torch.einsum("bgd,gde->bge", vectors - centre, projection)
            n_judged += int(is_held.sum())
            yield Fold(whitened[~is_held], labels[~is_held], whitened[is_held], labels[is_held])
