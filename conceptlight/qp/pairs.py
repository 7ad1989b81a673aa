"""CHiQPM's constraint: the two classes of each similar pair share all but one of their features."""

import itertools
import math
from collections import Counter
from collections.abc import Iterable

import numpy as np
from scipy.spatial.distance import pdist

from conceptlight.arrays import Array, ArrayOrTensor, checked, checked_labels
from conceptlight.errors import InputError

NO_PAIRS: Array = np.empty((0, 2), np.int64)


class UnmetPairsError(InputError):
    """No assignment was found in which every pair differs in one feature."""

    def __init__(self, n_pairs: int, n_features: int, n_per_class: int) -> None:
        super().__init__(
            f"No assignment of {n_per_class} of {n_features} features was found in which all {n_pairs} pairs differ "
            "in one feature. Give fewer pairs, or raise n_features."
        )


def nearest_pairs(affinity: ArrayOrTensor, count: int) -> Array:
    """[count, 2]: the classes whose columns of `affinity` [F, C] lie nearest, the nearest first."""
    columns = checked("affinity", affinity, (None, None), np.float64).T
    return np.column_stack(np.triu_indices(len(columns), 1))[np.argsort(pdist(columns), kind="stable")[:count]]


def checked_pairs(pairs: ArrayOrTensor | None, n_classes: int) -> Array:
    """[P, 2], each pair once."""
    if pairs is None or not len(pairs):
        return NO_PAIRS
    both = checked("pairs", pairs, (None, 2))
    both = checked_labels("pairs", both.ravel(), both.size, n_classes).reshape(-1, 2)
    if (both[:, 0] == both[:, 1]).any():
        raise InputError("pairs holds a class twice in one row. A pair must be of two classes.")
    return np.unique(np.sort(both, axis=1), axis=0)


def are_met(assignment: Array, pairs: Array) -> bool:
    return bool(((assignment[pairs[:, 0]] != assignment[pairs[:, 1]]).sum(axis=1) == 2).all())


def most_pairs(n_classes: int, n_features: int, n_per_class: int) -> int:
    """How many pairs of classes can differ in one feature.

    The classes are packed in the two tightest ways: around as few common features as possible, and into as few
    features as possible.

    >>> most_pairs(6, 30, 5), most_pairs(6, 4, 2)
    (15, 12)
    """

    def count(subsets: Iterable[tuple[int, ...]]) -> int:
        taken = itertools.islice(subsets, n_classes)
        cores = Counter(core for each in taken for core in itertools.combinations(each, n_per_class - 1))
        return sum(math.comb(sharers, 2) for sharers in cores.values())

    around_a_core = itertools.combinations(range(n_features), n_per_class)
    into_few = (
        (*rest, last) for last in range(n_features) for rest in itertools.combinations(range(last), n_per_class - 1)
    )
    return max(count(around_a_core), count(into_few))
