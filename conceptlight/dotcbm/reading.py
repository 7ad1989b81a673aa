"""Fitting a grounded DOT-CBM, in closed form. N training images, M concepts, C classes.

A concept's weights are a ridge regression on the mean token of its window. Every later step learns from activations
that were read with weights from the other folds, since a head that learns from perfect concepts fails on real ones.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from conceptlight.conformal.tuning import Unseen
from conceptlight.dotcbm.grounded import EvidenceHead, GroundedCBM, early_block, last_block
from conceptlight.dotcbm.locator import PartLocator
from conceptlight.dotcbm.model import BottleneckSettings
from conceptlight.encoders.base import Tokens
from conceptlight.inference import exactly
from conceptlight.models.probe import best_probe

_IMAGES_AT_ONCE = 32
_RIDGES = (0.003, 0.03, 0.1, 0.3, 1.0, 3.0)  # Times the mean variance of the tokens.
_BESIDE_CLS = (0.1, 1.0)  # How much the object's early tokens count.
_CLIPPED, _LEAST_LOG_ODDS, _MOST_LOG_ODDS = 0.02, 2.0, 8.0


class Targets(NamedTuple):
    """[N, M] each.

    Attributes:
        values: The image's own label where it has one, and else its class's.
        teach: False where an image lacks a label that other images have. It then says nothing of its own looks.
    """

    values: Tensor
    teach: Tensor

    @classmethod
    def of(cls, class_concepts: Tensor, labels: Tensor, own: Tensor | None = None) -> "Targets":
        """`own` [N, M] is NaN where it is unknown."""
        rows = class_concepts.float()[labels]
        is_known = torch.zeros_like(rows, dtype=torch.bool) if own is None else ~own.isnan()
        return cls(rows if own is None else own.where(is_known, rows), is_known | ~is_known.any(dim=0))


class _Ridge(NamedTuple):
    error: float
    weight: Tensor
    offset: Tensor


@dataclass(frozen=True, eq=False)
class Training:
    """The images, and what does not depend on the concept table.

    Attributes:
        tokens_of: For some of their rows.
        weights: [N], what each image counts for.
        cls: [N, D], and `vectors` [N, K + 1, D], as `window_means` gives them.
    """

    tokens_of: Callable[[Tensor], Tokens]
    labels: Tensor
    weights: Tensor
    folds: Tensor
    locator: PartLocator
    cls: Tensor
    vectors: Tensor

    def concepts(
        self, settings: BottleneckSettings, window_of: Tensor, class_concepts: Tensor, targets: Targets
    ) -> tuple[GroundedCBM, Tensor]:
        """The model without its head, and the images' activations [N, M] as if it had not seen them."""
        # No other fold knows a class that lies in one, as a single image does. Its own concepts would seem useless.
        is_alone = torch.stack([self.labels, self.folds]).unique(dim=1)[0].bincount()[self.labels] == 1
        held_out = [(self.folds == fold) & ~is_alone for fold in self.folds.unique()]
        layers = self._layers(window_of, targets, [*(~rows for rows in held_out), torch.ones_like(held_out[0])])
        device, scores = self.locator.mask.device, torch.zeros_like(targets.values)
        *others, model = (
            GroundedCBM(settings, self.locator, window_of, class_concepts, *layer).to(device)
            for layer in zip(*layers, strict=True)
        )
        with exactly(device):
            for other, rows in zip([*others, model], [*held_out, is_alone], strict=True):
                for some in rows.nonzero()[:, 0].split(_IMAGES_AT_ONCE) if rows.any() else ():
                    scores[some] = other.read(self.tokens_of(some).to(device))[0].cpu()
        scale, bias = _log_odds(scores, targets)
        model.scale, model.bias = scale.to(device), bias.to(device)
        return model, (scale * scores + bias).sigmoid()

    def _layers(self, window_of: Tensor, targets: Targets, subsets: list[Tensor]) -> tuple[Tensor, Tensor]:
        """The weights [subsets, M, 2D] and the offsets [subsets, M]. The images outside a subset choose the ridge."""
        n_windows, width = self.vectors.shape[1:]
        weight, offset = torch.zeros(len(subsets), len(window_of), 2 * width), torch.zeros(len(subsets), len(window_of))
        for window in window_of.unique().tolist():
            vectors, concepts = self.vectors[:, window], (window_of == window).nonzero()[:, 0]
            choices = [_units(vectors)]
            if window == n_windows - 1:  # CLS knows the class, and would recite its row for a part.
                choices = [torch.cat([_units(self.cls), share * choices[0]]) for share in _BESIDE_CLS]
                vectors = torch.cat([self.cls, vectors], dim=1)
            patterns, pattern_of = targets.teach[:, concepts].unique(dim=1, return_inverse=True)
            for number, teach in enumerate(patterns.T):
                own = concepts[pattern_of == number]
                fits = (self._ridge(vectors, units, targets.values[:, own], teach, subsets) for units in choices)
                _, weight[:, own, -vectors.shape[1] :], offset[:, own] = min(fits, key=lambda each: each.error)
        return weight, offset

    def _ridge(self, vectors: Tensor, units: Tensor, values: Tensor, teach: Tensor, subsets: list[Tensor]) -> _Ridge:
        vectors = vectors * units
        errors, weights, offsets = torch.zeros(len(_RIDGES)), [], []
        for rows in subsets:
            inputs, shares = vectors[rows], self.weights[rows] / self.weights[rows].sum().clamp_min(1e-12)
            if not teach.all():  # A class's value is true of its mean image, and need not be of any one.
                classes = one_hot(self.labels[rows]).float()
                inputs = inputs.where(teach[rows, None], classes @ ((classes / classes.sum(0).clamp_min(1)).T @ inputs))
            centre, usual = shares @ inputs, shares @ values[rows]
            weighted = (inputs - centre).T * shares
            variances, axes = torch.linalg.eigh(weighted @ (inputs - centre))
            along = axes.T @ (weighted @ (values[rows] - usual))
            weights.append(torch.stack([(axes @ (along / (variances + ridge)[:, None])).T for ridge in _RIDGES]))
            offsets.append(usual - weights[-1] @ centre)
            judged = ~rows & teach
            errors += (
                (vectors[judged] @ weights[-1].mT + offsets[-1][:, None] - values[judged]).square().sum(dim=(1, 2))
            )
        best = int(errors.argmin())
        return _Ridge(errors[best].item(), torch.stack(weights)[:, best] * units, torch.stack(offsets)[:, best])


def window_means(locator: PartLocator, batches: Iterator[Tokens]) -> tuple[Tensor, Tensor]:
    """The CLS tokens [N, D], and the mean early tokens [N, K + 1, D] under the locator's windows."""
    found, device = [], locator.mask.device
    with exactly(device):
        for tokens in batches:
            patches = tokens.patches.to(device)
            found.append((tokens.cls, (locator(last_block(patches)).exp() @ early_block(patches)).cpu()))
    cls, vectors = map(torch.cat, zip(*found, strict=True))
    return cls, vectors


def fit_head(
    activations: Tensor, truth: Tensor, labels: Tensor, folds: Tensor, weights: Tensor, n_classes: int
) -> tuple[EvidenceHead, Unseen]:
    """The head, and its folds' answers.

    It also sees the activations [N, M] with some set to their `truth`, so that a user's corrections help.
    """
    head, generator = EvidenceHead(activations.shape[1], n_classes), torch.Generator().manual_seed(0)
    ranked, clipped = activations.sort(dim=0).values.logit(), int(_CLIPPED * len(labels))
    head.low = ranked[clipped].clamp(-_MOST_LOG_ODDS, -_LEAST_LOG_ODDS)
    head.high = ranked[-1 - clipped].clamp(_LEAST_LOG_ODDS, _MOST_LOG_ODDS)
    shares = torch.rand(len(labels), 1, generator=generator) ** 4  # Mostly a few concepts, and now and then all.
    corrected = truth.where(torch.rand(truth.shape, generator=generator) < shares, activations)
    labels, folds, weights = (each.repeat(2) for each in (labels, folds, weights))
    probe = best_probe(head.inputs(torch.cat([activations, corrected])), labels, folds, n_classes, weights)
    head.linear, is_plain = probe.model.linear, folds.argsort(stable=True) < len(activations)
    return head, Unseen(probe.unseen.logits[is_plain], probe.unseen.labels[is_plain])


def _units(vectors: Tensor) -> Tensor:
    """[D]: what gives the vectors [N, D] a mean variance of 1."""
    return vectors.var(dim=0, correction=0).mean().clamp_min(1e-8).rsqrt().expand(vectors.shape[1])


def random_table(class_concepts: Tensor, seed: int) -> Tensor:
    """Each concept goes to as many classes as before, but to random ones."""
    order = torch.rand(class_concepts.shape, generator=torch.Generator().manual_seed(seed)).argsort(dim=0)
    return class_concepts.gather(0, order)


def _log_odds(scores: Tensor, targets: Targets) -> tuple[Tensor, Tensor]:
    """Platt's scaling of each concept's scores [N, M], by Newton's method: a scale and a bias [M]."""
    mean, deviation = scores.mean(dim=0), scores.std(dim=0, correction=0).clamp_min(1e-3)
    inputs = torch.stack([(scores - mean) / deviation, torch.ones_like(scores)], dim=2).transpose(0, 1)
    values, counts, found = targets.values.T, targets.teach.T.float(), torch.zeros(len(mean), 2, 1)
    for _ in range(30):
        chances = (inputs @ found)[:, :, 0].sigmoid()
        gradient = inputs.mT @ (counts * (values - chances))[:, :, None] - 0.02 * found
        curvature = inputs.mT @ (inputs * (counts * chances * (1 - chances))[:, :, None]) + 0.02 * torch.eye(2)
        step = torch.linalg.solve(curvature, gradient)
        found += step / step.abs().amax(dim=1, keepdim=True).clamp_min(1)
    scale = found[:, 0, 0].clamp_min(0) / deviation  # Across folds, a score that has learnt nothing runs backwards.
    return scale, found[:, 1, 0] - scale * mean
