"""A QPM whose features are split into concepts, and the logits that follow from it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self, overload

import numpy as np
import torch
from torch import Tensor

from conceptlight.arrays import Array, ArrayOrTensor, to_numpy
from conceptlight.errors import InputError

_IMAGES_AT_ONCE = 8192


@dataclass(frozen=True, eq=False)
class FeatureDetail:
    """How one feature came to be split. n images, and m components of which some became concepts.

    Attributes:
        rows: [n], the training images that were clustered.
        values: [n], their one-dimensional projection.
        probabilities: [n, m].
        weights: [m], which with `means` and `deviations` gives the fitted normals, in the order of their means.
        is_concept: bool [m], false for a component that no class joined.
        bic: The criterion for 1, 2, ... components.
        ratios: The participation ratio of each block of the codes.
        depth: The last block that was used.
        joined_into: If concepts were joined afterwards, the one that each has become part of.
    """

    rows: Array
    values: Array
    probabilities: Array
    weights: Array
    means: Array
    deviations: Array
    is_concept: Array
    bic: Array
    ratios: Array
    depth: int
    joined_into: Array | None = None

    @property
    def concepts(self) -> Array:
        """The place among the feature's concepts of each component that `is_concept`."""
        return np.arange(self.is_concept.sum()) if self.joined_into is None else self.joined_into


@dataclass(frozen=True, eq=False)
class ConceptSplit:
    """Which class owns which concept of which feature. C classes, K features.

    Attributes:
        concept_assignment: bool [C, n_concepts].
        concept_feature: [n_concepts], the feature that each concept is a part of.
        inactive_value: [K], each feature's training minimum, which stands in for a concept that is absent.
        left_whole: The features that could not be examined, each with the reason.
        details: For the features that were examined, if the splitter gives them. A stored model has none.
        reach: The share of the way to the inactive value that an absent concept falls. The paper has 1.
    """

    concept_assignment: Array
    concept_feature: Array
    inactive_value: Array
    left_whole: dict[int, str] = field(default_factory=dict)
    details: dict[int, FeatureDetail] = field(default_factory=dict, repr=False)
    reach: float = 1.0

    @classmethod
    def unsplit(cls, assignment: ArrayOrTensor) -> Self:
        """The QPM itself: each feature is one concept, and so never inactive."""
        assignment = to_numpy(assignment, bool)
        n_features = assignment.shape[1]
        return cls(assignment, np.arange(n_features), np.zeros(n_features, np.float32))

    @classmethod
    def of_owners(cls, owners: Sequence[Array], features: Array, left_whole: Mapping[int, str] | None = None) -> Self:
        """From each feature's bool [C, its concepts], and the training images' `features` [N, K]."""
        concept_feature = np.repeat(np.arange(len(owners)), [owns.shape[1] for owns in owners])
        return cls(np.hstack(owners), concept_feature, features.min(axis=0), dict(left_whole or {}))

    @cached_property
    def assignment(self) -> Array:
        """bool [C, K]: the QPM's assignment, in which a class has a feature if it owns any concept of it."""
        return self.concept_assignment @ (self.concept_feature[:, None] == np.arange(len(self.inactive_value)))

    def listed(self) -> list[dict[str, Any]]:
        """Each concept's feature and classes, for JSON."""
        return [
            {"feature": int(feature), "classes": np.flatnonzero(owners).tolist()}
            for feature, owners in zip(self.concept_feature, self.concept_assignment.T, strict=True)
        ]

    @overload
    def logits(self, features: Tensor) -> Tensor: ...
    @overload
    def logits(self, features: Array) -> Array: ...

    def logits(self, features: ArrayOrTensor) -> ArrayOrTensor:
        """Equations 8 and 9: standardised features [N, K] to logits [N, C], a tensor if a tensor was given.

        Of each feature, the concepts owned by its highest-scoring class are active. A class that owns none of them
        gets the inactive value in place of the feature's. That is computed as a deduction from the QPM's logit, which
        is exactly 0 for the predicted class, so not even rounding can change the top-1.
        """
        if not isinstance(features, Tensor):
            return self.logits(torch.from_numpy(np.array(features))).numpy()
        if features.ndim != 2 or features.shape[1] != len(self.inactive_value):
            raise InputError(f"features must have shape [any, {len(self.inactive_value)}], not {list(features.shape)}.")
        features = features.to(torch.promote_types(features.dtype, torch.float32))
        logits = features @ features.new_tensor(self.assignment).T
        excess = self._excess(features)
        for feature, classes, owns, is_active in self._active(logits.clone()):
            logits[:, classes] -= excess[:, feature, None] * (is_active @ owns.T == 0)
        return logits

    def predicted(self, features: Array) -> Array:
        """The top-1 [N], without holding all the logits."""
        chunks = np.split(features, range(_IMAGES_AT_ONCE, len(features), _IMAGES_AT_ONCE))
        return np.concatenate([self.logits(chunk).argmax(axis=1) for chunk in chunks])

    def activations(self, features: Tensor) -> Tensor:
        """Equation 8, [N, n_concepts]: a concept has its feature's value if it is active, or else the inactive one."""
        is_active = features.new_ones(features.shape[0], len(self.concept_feature))
        for feature, _, _, own in self._active(features @ features.new_tensor(self.assignment).T):
            is_active[:, np.flatnonzero(self.concept_feature == feature).tolist()] = own
        columns = self.concept_feature.tolist()
        return features[:, columns] - self._excess(features)[:, columns] * (is_active == 0)

    def _excess(self, features: Tensor) -> Tensor:
        """An image under the training minimum keeps its own value, so that no logit rises."""
        return self.reach * (features - features.new_tensor(self.inactive_value)).clamp_min(0)

    def _active(self, qpm_logits: Tensor) -> Iterator[tuple[int, list[int], Tensor, Tensor]]:
        """Each split feature, its classes, their concepts [classes, n], and [N, n], above 0 where one is active."""
        for feature, classes, owned in self._split_features if self.reach else ():
            owns, scores = qpm_logits.new_tensor(owned), qpm_logits[:, classes]
            yield feature, classes, owns, (scores == scores.amax(dim=1, keepdim=True)).to(owns.dtype) @ owns

    @cached_property
    def _split_features(self) -> list[tuple[int, list[int], Array]]:
        found = []
        for feature in np.flatnonzero(np.bincount(self.concept_feature) > 1).tolist():
            if classes := np.flatnonzero(self.assignment[:, feature]).tolist():
                found.append((feature, classes, self.concept_assignment[classes][:, self.concept_feature == feature]))
        return found
