"""The program's inputs, its objective, and what a solver returns."""

import math
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from conceptlight.arrays import Array, ArrayOrTensor, checked
from conceptlight.errors import InputError, require_at_least
from conceptlight.qp.pairs import NO_PAIRS, checked_pairs

_AFFINITY_WEIGHT = 1000


@dataclass(frozen=True, eq=False)
class Solution:
    """A selection and an assignment that meet every constraint.

    Attributes:
        selected: [K] indices of the chosen features, ascending.
        assignment: bool [C, K], with m in each row and no two rows alike. Columns follow `selected`.
        objective: The value that was maximised.
        optimal: Whether it is proved that no better solution exists.
        history: The best objective after each restart of the search.
        pairs: [P, 2] classes that were made to share all but one of their features.
    """

    selected: Array
    assignment: Array
    objective: float
    optimal: bool = False
    history: tuple[float, ...] = ()
    pairs: Array = field(default_factory=NO_PAIRS.copy)


def check_feasible(n_dense: int, n_classes: int, n_features: int, n_per_class: int, prefix: str = "") -> None:
    """Refuse sizes for which no solution exists. `prefix` stands before the argument names in the message."""
    k, m = f"{prefix}n_features", f"{prefix}n_per_class"
    require_at_least(1, {k: n_features, m: n_per_class})
    if n_features > n_dense:
        raise InputError(f"{k} is {n_features}, but there are only {n_dense} features to choose from. Lower {k}.")
    if n_per_class > n_features:
        raise InputError(f"{m} is {n_per_class}, more than {k} ({n_features}). Lower {m} or raise {k}.")
    if (n_subsets := math.comb(n_features, n_per_class)) < n_classes:
        enough = next(n for n in range(n_features, n_per_class + n_classes) if math.comb(n, n_per_class) >= n_classes)
        raise InputError(
            f"{k} = {n_features} with {m} = {n_per_class} can tell at most {n_subsets} classes apart, "
            f"and there are {n_classes}. Raise {k} to at least {enough}."
        )


@dataclass(frozen=True, eq=False)
class Problem:
    """Maximise the gain of the assigned pairs, less the redundancy and plus the bias of the selected features."""

    gain: Array
    """[F, C]: the affinity, times 1000 / (m C)."""
    redundancy: Array
    """[F, F], with a zero diagonal."""
    bias: Array
    n_features: int
    n_per_class: int
    pairs: Array
    """[P, 2] classes that must share all but one of their features."""

    @classmethod
    def from_arrays(
        cls,
        affinity: ArrayOrTensor,
        redundancy: ArrayOrTensor,
        bias: ArrayOrTensor,
        n_features: int,
        n_per_class: int,
        pairs: ArrayOrTensor | None = None,
    ) -> Self:
        affinity = checked("affinity", affinity, (None, None), np.float64)
        n_dense, n_classes = affinity.shape
        if not n_classes:
            raise InputError("affinity has no column. It needs one for each class.")
        check_feasible(n_dense, n_classes, n_features, n_per_class)
        redundancy = checked("redundancy", redundancy, (n_dense, n_dense), np.float64)
        if not np.allclose(redundancy, redundancy.T, atol=1e-5):
            raise InputError("redundancy must be symmetric.")
        upper, bias = np.triu(redundancy, k=1), checked("bias", bias, (n_dense,), np.float64)
        gain = affinity * (_AFFINITY_WEIGHT / (n_per_class * n_classes))
        return cls(gain, upper + upper.T, bias, n_features, n_per_class, checked_pairs(pairs, n_classes))

    def selection_value(self, selected: Array) -> float:
        """The terms that do not depend on the assignment."""
        return float(self.bias[selected].sum() - self.redundancy[np.ix_(selected, selected)].sum() / 2)

    def solution(self, selected: Array, assignment: Array, optimal: bool = False) -> Solution:
        return Solution(selected, assignment, self.objective(selected, assignment), optimal, pairs=self.pairs)

    def objective(self, selected: Array, assignment: Array) -> float:
        return float(self.gain[selected].T[assignment].sum()) + self.selection_value(selected)
