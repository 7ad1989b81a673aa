"""Discovering the parts in the training images, and choosing by folds how they are masked and whitened."""

import logging
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import linear

from conceptlight.encoders.base import Tokens
from conceptlight.folds import even_sample, scored
from conceptlight.models.discriminant import ClassScatter, share_of_the_class
from conceptlight.parts.bans import Blindness
from conceptlight.parts.features import PartFeatures
from conceptlight.parts.finder import PartFinder, coherence, mask_of_patches, no_mask, object_mask
from conceptlight.parts.refitting import Fold, refitted, whitening
from conceptlight.parts.settings import PartsSettings
from conceptlight.parts.stickers import Spots
from conceptlight.parts.teacher import class_means, cosines

log = logging.getLogger("conceptlight")

POOLED_AT_ONCE = 32

_PATCHES_SEARCHED = 50_000
_IMAGES_JUDGED = 800  # Once the folds so far hold so many, the others are spared.
_SHRINKAGES = (0.8, 0.5, 0.2, 0.05, 0.01)
_ON_THE_OBJECT, _SAYS_ANYTHING = 0.45, 0.2  # Of what the best part says of the class.
_COHERENT = 0.4
_USUAL_COUNT = 8
_PARTS_A_STICKER = 4
_CLEARLY = 0.85  # Times the other's mistakes.
_NOISE, _FEW_CLASSES, _NOISES_APART = 3.0, 6, 5
_WITH_A_TEACHER = 2 / 3  # Of the noise, since the mixes vary the images too.


@dataclass(frozen=True, eq=False)
class ChosenParts:
    """What training does not change of a `PartFinder` and its `PartFeatures`.

    `folds`, `shrinkage` and `temperature` are for training without each fold, and for a `Teacher`. An earlier version's
    run lacks them. The last two are the `Blindness` of a run with bans.
    """

    mask: Tensor
    centres: Tensor
    centre: Tensor
    projection: Tensor
    avoids_rim: Tensor
    noise: Tensor
    folds: Tensor | None = None
    shrinkage: Tensor | None = None
    temperature: Tensor | None = None
    hidden: Tensor | None = None
    changes: Tensor | None = None

    @property
    def blindness(self) -> Blindness | None:
        return None if self.hidden is None or self.changes is None else Blindness(self.hidden, self.changes)

    def backbone(self, settings: PartsSettings, grid: tuple[int, int]) -> PartFeatures:
        finder = PartFinder(self.mask, self.centres, len(self.centre), grid, bool(self.avoids_rim))
        each = -(-settings.features // finder.n_parts)
        usual = self.noise.item() * (_WITH_A_TEACHER if settings.teacher and self.temperature is not None else 1)
        noise = usual if settings.noise is None else settings.noise
        return PartFeatures(finder, self.centre, self.projection, settings.hidden, each, noise)


class _Trial(NamedTuple):
    mistakes: float
    shrinkage: float
    finder: PartFinder
    n_stickers: int
    vectors: Tensor


def choose_parts(
    tokens_of: Callable[[Tensor], Tokens],
    labels: Tensor,
    n_classes: int,
    folds_by: Callable[[Tensor], Tensor],
    settings: PartsSettings,
    grid: tuple[int, int],
    seed: int,
) -> tuple[ChosenParts, list[Fold]]:
    """From N training images.

    Args:
        tokens_of: For some of their rows.
        folds_by: Their folds, given their CLS tokens.
    """
    rows = even_sample(labels, _PATCHES_SEARCHED // (grid[0] * grid[1]))
    sample, count = tokens_of(rows), settings.count or 1
    masks = {True: object_mask(sample.patches, sample.attention), False: no_mask(sample.patches.shape[2])}
    finders = [
        discovered_parts(sample.patches, labels[rows], masks[has_mask], count, grid, seed, refines=has_mask)
        for has_mask in ([True, False] if settings.mask is None else [settings.mask])
    ]
    apart = [_with_stickers_apart(each, sample.patches, labels[rows], seed) for each in finders]
    cls, vectors = _pooled(tokens_of, len(labels), [finder for finder, _ in apart])
    folds, shrinkages = folds_by(cls), _SHRINKAGES if settings.shrinkage is None else [settings.shrinkage]

    def trial(found: tuple[PartFinder, int], own: Tensor) -> _Trial:
        finder, n_stickers = found
        return _Trial(*_by_folds(own[:, n_stickers:], labels, n_classes, folds, shrinkages), finder, n_stickers, own)

    best, *others = map(trial, apart, vectors)
    for unmasked in others:
        # The background's tokens know the class too, but explain nothing. A speckled mask, though, is no object's.
        is_object = coherence(sample.patches, best.finder.mask, grid) >= _COHERENT
        if is_object and unmasked.n_stickers > best.n_stickers:  # The folds would reward it for a shortcut.
            continue
        if unmasked.mistakes < _CLEARLY * best.mistakes if is_object else best.mistakes >= _CLEARLY * unmasked.mistakes:
            best = unmasked

    finder = best.finder
    where = "on the object" if finder.mask[:-1].any() else "in the whole image"
    log.info("  %d parts %s, whitened at shrinkage %g", finder.n_parts, where, best.shrinkage)
    for part in range(best.n_stickers):
        log.warning(
            "Part %d looks the same in all images of some classes, as a sticker or a watermark does. Look at it with "
            "inspect, and ban it if it is a shortcut.",
            part,
        )
    if n_dropped := len(finder.centres) - finder.n_parts:
        log.info("  dropped %d more, which say next to nothing of the class", n_dropped)
    return whitened_parts(finder, best.vectors, labels, n_classes, folds, best.shrinkage)


def whitened_parts(
    finder: PartFinder,
    vectors: Tensor,
    labels: Tensor,
    n_classes: int,
    folds: Tensor,
    shrinkage: float,
    blindness: Blindness | None = None,
) -> tuple[ChosenParts, list[Fold]]:
    """From the finder's part `vectors` [N, G, D] of the training images."""
    shrinkage = torch.tensor(shrinkage).item()  # As it is stored, so that a resumed run gets the same folds.
    centre, projection = whitening(vectors, labels, n_classes, shrinkage, blindness)
    by_folds = [*refitted(vectors, labels, n_classes, folds, shrinkage, blindness)]
    found = finder.mask, finder.centres, centre, projection, torch.tensor(finder.avoids_rim)
    of_folds = folds, torch.tensor(shrinkage), _teachers_temperature(by_folds, n_classes)
    return ChosenParts(*found, _noise(vectors, labels, projection), *of_folds, *(blindness or ())), by_folds


def object_of(sample: Tokens, labels: Tensor, grid: tuple[int, int], seed: int) -> Tensor:
    """The object's mask alone, from some training images. Where they have no object, every patch counts."""
    attended = object_mask(sample.patches, sample.attention)
    mask = discovered_parts(sample.patches, labels, attended, _USUAL_COUNT, grid, seed, refines=True).mask
    return mask if coherence(sample.patches, mask, grid) >= _COHERENT else no_mask(sample.patches.shape[2])


def discovered_parts(
    patches: Tensor, labels: Tensor, mask: Tensor, count: int, grid: tuple[int, int], seed: int, refines: bool
) -> PartFinder:
    """Attention also marks what lies around the object, such as a bird's branch or the red cells around a white one.

    The parts that go there say little of the class. With `refines`, the others are the object, and are divided anew.
    """
    finder = PartFinder.discovered(patches, mask, count, grid, seed)
    say = share_of_the_class(finder.pooled(patches)[0], labels)
    if refines and not (is_object := say >= _ON_THE_OBJECT * say.max()).all():
        mask = mask_of_patches(patches, finder(patches)[:, is_object].sum(dim=1) > 0.5)
        finder = PartFinder.discovered(patches, mask, count, grid, seed)
        finder.avoids_rim = True
        say = share_of_the_class(finder.pooled(patches)[0], labels)
    return finder.keeping(_best_first(say))


def _with_stickers_apart(finder: PartFinder, patches: Tensor, labels: Tensor, seed: int) -> tuple[PartFinder, int]:
    """With the number of stickers, which are its first parts. Without any, it is the same finder."""
    count = len(finder.centres)
    if not len(stickers := Spots.of(patches, labels, finder, seed).stickers()[: count // _PARTS_A_STICKER]):
        return finder, 0
    apart = PartFinder.discovered(patches, finder.mask, count, finder.grid, seed, stickers)
    apart.avoids_rim = finder.avoids_rim
    others = _best_first(share_of_the_class(apart.pooled(patches)[0][:, :count], labels))
    return apart.keeping([*range(count, apart.n_parts), *others]), len(stickers)


def _best_first(say: Tensor) -> list[int]:
    """The parts that say anything."""
    parts = say.argsort(descending=True, stable=True).tolist()
    return [part for part in parts if say[part] >= _SAYS_ANYTHING * say.max()]


def _pooled(
    tokens_of: Callable[[Tensor], Tokens], n_images: int, finders: Sequence[PartFinder]
) -> tuple[Tensor, list[Tensor]]:
    """The CLS tokens [N, D], and each finder's part vectors [N, G, D]."""
    batches = [
        (tokens.cls, *(finder.pooled(tokens.patches)[0] for finder in finders))
        for tokens in map(tokens_of, torch.arange(n_images).split(POOLED_AT_ONCE))
    ]
    cls, *vectors = map(torch.cat, zip(*batches, strict=True))
    return cls, vectors


def _by_folds(
    vectors: Tensor, labels: Tensor, n_classes: int, folds: Tensor, shrinkages: Sequence[float]
) -> tuple[float, float]:
    """The lowest share of mistakes under any shrinkage, and that shrinkage.

    Each part has an LDA. Their vote counts for one half, and the parts alone for the other, since in a QPM a few of
    them decide.
    """
    mistakes, n_judged = torch.zeros(len(shrinkages)), 0
    for fold in folds.unique():
        held = folds == fold
        scatters = [ClassScatter.of(own, labels[~held], n_classes) for own in vectors[~held].unbind(dim=1)]
        for place, shrinkage in enumerate(shrinkages):
            pairs = zip(vectors[held].unbind(dim=1), scatters, strict=True)
            logits = torch.stack([linear(own, *scatter.classifier(shrinkage)) for own, scatter in pairs])
            for deciding in (logits, logits.sum(dim=0, keepdim=True)):
                mistakes[place] += (deciding.argmax(dim=2) != labels[held]).sum() / len(deciding) / 2
        if (n_judged := n_judged + int(held.sum())) >= _IMAGES_JUDGED:
            break
    return mistakes.min().item() / n_judged, shrinkages[int(mistakes.argmin())]


def _teachers_temperature(folds: Iterable[Fold], n_classes: int) -> Tensor | None:
    """A few classes get no teacher. They may lie so far apart that soft targets would switch their features off."""
    if n_classes <= _FEW_CLASSES:
        return None
    answers = [(cosines(each.held, class_means(*each[:2], n_classes)), each.labels) for each in folds]
    return torch.tensor(scored(*map(torch.cat, zip(*answers, strict=True)))[1])


def _noise(vectors: Tensor, labels: Tensor, projection: Tensor) -> Tensor:
    """A few classes lie so far apart that training would soon have nothing to learn, and trust weak parts too."""
    classes = labels.unique()
    if not 1 < len(classes) <= _FEW_CLASSES:
        return torch.tensor(_NOISE)
    means = torch.stack([vectors[labels == label].mean(dim=0) for label in classes])
    nearest = torch.pdist(torch.einsum("cgd,gde->cge", means, projection).flatten(1)).min()
    return (nearest / _NOISES_APART).clamp_min(_NOISE)
