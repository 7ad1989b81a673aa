"""A feature for each look of each part, which predicts the vision-language model's score from the part's vector.

There are F = G x L of them, for G parts and L looks, part by part.
"""

from dataclasses import dataclass
from typing import Self

import torch
from scipy import stats
from torch import Tensor
from torch.nn.functional import normalize, one_hot, softplus

from conceptlight import qp
from conceptlight.arrays import Array
from conceptlight.naming.born import BornNames
from conceptlight.naming.settings import NamingSettings
from conceptlight.parts.features import PartFeatures

_CHECKS_ONE_IN = 4
_RIDGE = 0.3
_SPREAD = 1.0  # Of a feature before its softplus.
_SUPPORT_POWER = 2
_WITHOUT_A_PARTS_NAME = 0.2
_BIAS, _REDUNDANCY = 3.0, 0.1
_WORTH_ANCHORING = 0.8
_LEAST_SUPPORT = 0.1  # Of the way from chance to certainty.
_SIGNIFICANCE = 0.01


@dataclass(frozen=True, eq=False)
class Candidates:
    """All is fitted on the images that give the names. The other images of the sample are kept for the check.

    Attributes:
        part_words: [G], the place of each part's word in `naming.parts`, or -1.
        weight: [G, d, L], with `bias` [G, 1, L] the layer before the softplus.
        mean: [F], with `deviation` [F] the features' statistics.
        class_means: [C, F], of the standardised features.
        support: [C, F], the model's mean probability for that look of that part in that class.
        reliability: [F], the correlation of the scores with their leave-one-out predictions.
        check_vectors: [n, G, d], with `check_scores` [n, F], of the images that gave no name.
    """

    part_words: Tensor
    weight: Tensor
    bias: Tensor
    mean: Tensor
    deviation: Tensor
    class_means: Tensor
    support: Tensor
    reliability: Tensor
    check_vectors: Tensor
    check_scores: Tensor

    @classmethod
    def fitted(
        cls, vectors: Tensor, scores: Tensor, labels: Tensor, n_classes: int, part_words: list[int | None]
    ) -> Self:
        """By ridge regression from a sample's whitened part vectors [N, G, d] to its look scores [N, G, L]."""
        checks = is_kept_for_the_check(labels)
        inputs, targets = vectors[~checks].transpose(0, 1).double(), scores[~checks].transpose(0, 1).double()
        centre, n_images = inputs.mean(dim=1, keepdim=True), inputs.shape[1]
        inputs, targets = inputs - centre, targets - targets.mean(dim=1, keepdim=True)
        solved = torch.linalg.solve(inputs.mT @ inputs + _RIDGE * n_images * torch.eye(inputs.shape[2]), inputs.mT)
        weight, leverage = solved @ targets, (inputs * solved.mT).sum(dim=2, keepdim=True) + 1 / n_images
        left_out = (inputs @ weight - leverage * targets) / (1 - leverage)
        weight = _SPREAD * weight / (inputs @ weight).std(dim=1, keepdim=True).clamp_min(1e-30)
        features = _flat(softplus((inputs @ weight).float()))
        deviation, mean = torch.std_mean(features, dim=0)
        deviation = torch.where(deviation > 1e-6, deviation, 1)
        shares = normalize(one_hot(labels[~checks], n_classes).T.float(), p=1, dim=1)
        return cls(
            torch.tensor([-1 if word is None else word for word in part_words]),
            weight.float(),
            -(centre @ weight).float(),
            mean,
            deviation,
            shares @ ((features - mean) / deviation),
            shares @ scores[~checks].flatten(1),
            correlations(_flat(left_out), _flat(targets)).float(),
            vectors[checks],
            scores[checks].flatten(1),
        )

    @property
    def n_looks(self) -> int:
        return self.weight.shape[2]

    @property
    def part_of(self) -> Array:
        """[F]"""
        return torch.arange(len(self.part_words)).repeat_interleave(self.n_looks).numpy()

    def backbone(self, unnamed: PartFeatures) -> PartFeatures:
        """The candidates, on the same parts."""
        named = PartFeatures(unnamed.finder, unnamed.centre, unnamed.projection, 0, self.n_looks, unnamed.noise)
        named.last.load_state_dict({"weight": self.weight, "bias": self.bias})
        return named

    def program(self, n_features: int) -> tuple[Array, Array, Array]:
        """The affinity, the redundancy and the bias.

        A class must not only lie high on a feature, but have its look: the pinkest of the black birds is not pink.
        A part without a word counts for less, since its features could have only half a name.
        """
        worth = torch.where(self.part_words >= 0, 1, _WITHOUT_A_PARTS_NAME).repeat_interleave(self.n_looks)
        affinity = (self.class_means * self.support**_SUPPORT_POWER * worth).T
        scaled = (affinity / affinity.abs().max().clamp_min(1e-30)).numpy()
        # Looks that go together are each still a statement of their own.
        redundancy = _REDUNDANCY * qp.redundancy(scaled, n_features)
        promise = self.reliability * worth / worth.max()
        return scaled, redundancy, _BIAS * (promise - promise.mean()).numpy()

    def anchors(self, settings: NamingSettings) -> Tensor:
        """[F]: a feature that cannot follow its look anyway is left free to serve its classes."""
        return settings.anchor * (self.reliability >= _WORTH_ANCHORING * settings.min_correlation)

    def checked(self, features: Tensor, selected: Tensor, assignment: Tensor, settings: NamingSettings) -> BornNames:
        """The names of a QPM, from its features [n, K] for `check_vectors`.

        A name holds if the feature follows the model's score, by more than chance gives on so many images, and if the
        model sees that look in the feature's classes.
        """
        found, chance = correlations(features, self.check_scores[:, selected]), 1 / self.n_looks
        support = (self.support[:, selected] * assignment).sum(dim=0) / assignment.sum(dim=0)
        holds = found >= max(settings.min_correlation, least_significant(len(features)))
        holds &= support >= chance + _LEAST_SUPPORT * (1 - chance)
        parts, looks = settings.part_words, [settings.look_words[each % self.n_looks] for each in selected.tolist()]
        return BornNames(
            [None if word < 0 else parts[word] for word in self.part_words.tolist()],
            [look if is_held else None for look, is_held in zip(looks, holds.tolist(), strict=True)],
            [round(each, 3) for each in found.tolist()],
            str(settings.model),
        )


def is_kept_for_the_check(labels: Tensor) -> Tensor:
    """bool [N]: every fourth image, class by class, but never a class's first."""
    ordered, order = labels.sort(stable=True)
    checks = (torch.arange(len(labels)) % _CHECKS_ONE_IN == _CHECKS_ONE_IN - 1) & (ordered == ordered.roll(1))
    return torch.empty_like(checks).scatter_(0, order, checks)


def correlations(first: Tensor, second: Tensor) -> Tensor:
    """Pearson's, column by column. 0 where one is constant."""
    first, second = (normalize(each.double() - each.double().mean(dim=0), dim=0) for each in (first, second))
    return (first * second).sum(dim=0)


def least_significant(n_images: int) -> float:
    """The correlation that independent normal values pass once in a hundred times.

    >>> round(least_significant(10), 3), least_significant(2)
    (0.715, inf)
    """
    if n_images < 3:
        return torch.inf
    quantile = float(stats.t.isf(_SIGNIFICANCE, n_images - 2))
    return quantile / (n_images - 2 + quantile**2) ** 0.5


def _flat(by_part: Tensor) -> Tensor:
    """From [G, N, L] to [N, F]."""
    return by_part.transpose(0, 1).flatten(1)
