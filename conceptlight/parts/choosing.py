"""Discovering the parts in the training images, and choosing by folds how they are masked and whitened."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import linear

from conceptlight.encoders.base import Tokens
from conceptlight.folds import even_sample, scored
from conceptlight.models.discriminant import ClassScatter
from conceptlight.parts.features import PartFeatures, part_vectors
from conceptlight.parts.finder import PartFinder, mask_of_patches, no_mask, object_mask
from conceptlight.parts.settings import PartsSettings

log = logging.getLogger("conceptlight")

_PATCHES_SEARCHED = 60_000
_IMAGES_AT_ONCE = 64
_SHRINKAGES = (0.05, 0.2, 0.5, 0.8)
_LEAST_SAY = 0.2  # Of the best part's.
_GAIN_WITHOUT_MASK = 0.1  # Of the Brier score. Tokens of the background know the class too, but explain nothing.


@dataclass(frozen=True, eq=False)
class ChosenParts:
    """The buffers of a `PartFinder` and of its `PartFeatures`, which training does not change."""

    mask: Tensor
    centres: Tensor
    centre: Tensor
    projection: Tensor

    def backbone(self, settings: PartsSettings, grid: tuple[int, int]) -> PartFeatures:
        finder = PartFinder(self.mask, self.centres, len(self.centre), grid)
        each = -(-settings.features // finder.n_parts)
        return PartFeatures(finder, self.centre, self.projection, settings.hidden, each, settings.noise)


def choose_parts(
    tokens_of: Callable[[Tensor], Tokens],
    labels: Tensor,
    n_classes: int,
    folds_by: Callable[[Tensor], Tensor],
    settings: PartsSettings,
    grid: tuple[int, int],
    seed: int,
) -> ChosenParts:
    """From N training images.

    Args:
        tokens_of: For some of their rows.
        folds_by: Their folds, given their CLS tokens.
    """
    rows = even_sample(labels, _PATCHES_SEARCHED // (grid[0] * grid[1]))
    sample = tokens_of(rows)
    masks = {True: object_mask(sample.patches, sample.attention), False: no_mask(sample.patches.shape[2])}
    wanted = [True, False] if settings.mask is None else [settings.mask]
    finders = [_telling_parts(sample.patches, labels[rows], masks[each], settings, grid, seed) for each in wanted]
    cls, vectors = _pooled(tokens_of, len(labels), finders)
    folds = folds_by(cls)
    shrinkages = _SHRINKAGES if settings.shrinkage is None else [settings.shrinkage]
    results = [_by_folds(each, labels, n_classes, folds, shrinkages) for each in vectors]
    best = int(results[-1][0] < (1 - _GAIN_WITHOUT_MASK) * results[0][0]) if len(results) > 1 else 0
    finder, shrinkage = finders[best], results[best][1]
    where = "on the object" if wanted[best] else "in the whole image"
    log.info("  %d parts %s, whitened at shrinkage %g", finder.n_parts, where, shrinkage)
    if n_dropped := len(finder.centres) - finder.n_parts:
        log.info("  dropped %d more, which say next to nothing of the class", n_dropped)
    return ChosenParts(finder.mask, finder.centres, *_whitening(vectors[best], labels, n_classes, shrinkage))


def _telling_parts(
    patches: Tensor, labels: Tensor, mask: Tensor, settings: PartsSettings, grid: tuple[int, int], seed: int
) -> PartFinder:
    """Attention also marks what lies around the object, such as the red cells around a white one.

    If most parts go there, the others become the object, and are divided anew.
    """
    count = settings.count or 1
    finder = PartFinder.discovered(patches, mask, count, grid, seed)
    telling = _that_tell(part_vectors(patches, gates := finder(patches)), labels)
    if len(telling) <= count // 2:
        mask = mask_of_patches(patches, gates[:, telling].sum(dim=1) > 0.5)
        finder = PartFinder.discovered(patches, mask, count, grid, seed)
        telling = _that_tell(part_vectors(patches, finder(patches)), labels)
    return finder.keeping(telling)


def _that_tell(vectors: Tensor, labels: Tensor) -> list[int]:
    """The parts whose vectors [N, G, D] owe enough of their variance to the class, those that owe most first."""
    _, classes, counts = labels.unique(return_inverse=True, return_counts=True)
    if len(labels) == len(counts):
        return list(range(vectors.shape[1]))
    means = vectors.new_zeros(len(counts), *vectors.shape[1:]).index_add_(0, classes, vectors) / counts[:, None, None]
    within = (vectors - means[classes]).square().sum(dim=(0, 2)) / (len(labels) - len(counts))
    say = (1 - (within + 1e-12) / (vectors.var(dim=0).sum(dim=1) + 1e-12)).clamp_min(0)
    return [part for part in say.argsort(descending=True, stable=True).tolist() if say[part] >= _LEAST_SAY * say.max()]


def _pooled(
    tokens_of: Callable[[Tensor], Tokens], n_images: int, finders: Sequence[PartFinder]
) -> tuple[Tensor, list[Tensor]]:
    """The CLS tokens [N, D], and each finder's part vectors [N, G, D]."""
    batches = [
        (tokens.cls, *(part_vectors(tokens.patches, finder(tokens.patches)) for finder in finders))
        for tokens in map(tokens_of, torch.arange(n_images).split(_IMAGES_AT_ONCE))
    ]
    cls, *vectors = map(torch.cat, zip(*batches, strict=True))
    return cls, vectors


def _by_folds(
    vectors: Tensor, labels: Tensor, n_classes: int, folds: Tensor, shrinkages: Sequence[float]
) -> tuple[float, float]:
    """The best Brier score of a vote among one LDA for each part, and the shrinkage that gives it."""
    logits = torch.zeros(len(shrinkages), len(labels), n_classes)
    for fold in folds.unique():
        held = folds == fold
        for own in vectors.unbind(dim=1):
            scatter = ClassScatter.of(own[~held], labels[~held], n_classes)
            for votes, shrinkage in zip(logits, shrinkages, strict=True):
                votes[held] += linear(own[held], *scatter.classifier(shrinkage))
    return min((scored(votes, labels)[0], shrinkage) for votes, shrinkage in zip(logits, shrinkages, strict=True))


def _whitening(vectors: Tensor, labels: Tensor, n_classes: int, shrinkage: float) -> tuple[Tensor, Tensor]:
    """Each part's centre [G, D], and its projection [G, D, d] onto the directions in which the class means differ."""
    centres, projections = [], []
    for own in vectors.unbind(dim=1):
        scatter = ClassScatter.of(own, labels, n_classes)
        whitening = scatter.whitening(shrinkage)
        directions = torch.linalg.svd(scatter.means @ whitening, full_matrices=False).Vh[: n_classes - 1]
        centres.append(scatter.centre)
        projections.append(whitening @ directions.T)
    return torch.stack(centres), torch.stack(projections)
