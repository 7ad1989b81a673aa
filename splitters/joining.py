"""Joining again the concepts whose classes a QPM on parts confuses.

When the top-1 is wrong, the true class loses every feature of which it owns another concept than the top-1 does, and so
falls out of the prediction set. Training images cannot show that, since the model gets them right.
"""

import math
from bisect import bisect
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from scipy.sparse.csgraph import connected_components
from torch import Tensor

from conceptlight import distributed, inference
from conceptlight.arrays import Array
from conceptlight.models.backbone import in_eval_mode
from conceptlight.qpm.concepts import ConceptSplit
from conceptlight.qpm.model import QPM
from splitters.base import Splitter

_DRAWS, _LEAST_DRAWS_OF_A_CLASS = 30_000, 100
_AT_ONCE = 2048
_MISTAKES = 0.1
_NOISES = np.geomspace(0.25, 64, 64)


@dataclass(eq=False)
class JoiningSplitter(Splitter):
    """Another splitter's concepts, `joined` on noisy part vectors, which stand in for images that the model never saw.

    Args:
        qpm: As it is at the time of each split.
        means: [C, G, d], each class's mean of the whitened part vectors.
    """

    splitter: Splitter
    qpm: QPM
    means: Tensor
    rate: float

    def __post_init__(self) -> None:
        self.name = self.splitter.name

    def split(self, *given: Any, **named: Any) -> ConceptSplit:
        return joined(self.splitter.split(*given, **named), *self.draws(), self.rate)

    def split_by_part(self, *given: Any, **named: Any) -> ConceptSplit:
        return joined(self.splitter.split_by_part(*given, **named), *self.draws(), self.rate)

    @torch.no_grad()
    def draws(self) -> tuple[Array, Array]:
        """The features and the labels of the class means under so much noise that a tenth of them are misread."""
        device, weights = self.qpm.selected.device, self.qpm.class_weights.cpu()

        def drawn(noise: float, each: int) -> tuple[Tensor, Tensor]:
            generator, labels = torch.Generator().manual_seed(0), torch.arange(len(self.means)).repeat(each)
            means = (self.means[some] for some in labels.split(_AT_ONCE))
            vectors = (own + noise * torch.randn(own.shape, generator=generator) for own in means)
            return torch.cat([self.qpm(own.to(device)).features.cpu() for own in vectors]), labels

        def mistakes(noise: float) -> float:
            features, labels = drawn(noise, math.ceil(_AT_ONCE / len(self.means)))
            return ((features @ weights.T).argmax(dim=1) != labels).float().mean().item()

        with in_eval_mode(self.qpm), inference.exactly(device):
            noise = _NOISES[bisect(_NOISES[:-1], _MISTAKES, key=mistakes)]
            features, labels = drawn(noise, max(_DRAWS // len(self.means), _LEAST_DRAWS_OF_A_CLASS))
        return features.numpy(), labels.numpy()


def joined(split: ConceptSplit, features: Array, labels: Array, rate: float) -> ConceptSplit:
    """Two concepts of a feature become one if, in more than `rate` of their images, one shuts the other's class out.

    Args:
        features: [N, K], of images on which the model makes the mistakes that it will make on new ones.
    """
    owners = [split.concept_assignment[:, split.concept_feature == k] for k in range(len(split.inactive_value))]

    def groups_of(owns: Array) -> Array:
        classes = np.asarray(owns.any(axis=1))
        rows = classes[labels]
        logits = features[rows] @ split.assignment[classes].T.astype(features.dtype)
        true, active = owns[labels[rows]], owns[classes][logits.argmax(axis=1)]
        is_shut_out = ~(true & active).any(axis=1)
        crossings, sizes = true[is_shut_out].T.astype(int) @ active[is_shut_out], true.sum(axis=0)
        return connected_components(crossings + crossings.T > rate * (sizes + sizes[:, None]))[1]

    groups = distributed.deal(groups_of, owners)
    merged = [owns @ (own[:, None] == np.unique(own)) for owns, own in zip(owners, groups, strict=True)]
    return replace(
        split,
        concept_assignment=np.hstack(merged),
        concept_feature=np.repeat(np.arange(len(merged)), [owns.shape[1] for owns in merged]),
        details={feature: replace(each, joined_into=groups[feature]) for feature, each in split.details.items()},
    )
