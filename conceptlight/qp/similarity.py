"""Redundancy: the price of selecting two features that serve the same classes."""

import numpy as np

from conceptlight.arrays import Array, ArrayOrTensor, checked, row_cosines
from conceptlight.errors import InputError

_BISECTIONS = 20
_GREEDY_STARTS = 10


def redundancy(affinity: ArrayOrTensor, n_features: int = 50, threshold: float | None = None) -> Array:
    """[F, F]: the cosine of two affinity rows over the largest such cosine, or 0 if it is under the threshold.

    Args:
        affinity: [F, C].
        n_features: The default threshold is the lowest at which so many features are found with no price on any pair.
        threshold: A cosine to use instead.
    """
    affinity = checked("affinity", affinity, (None, None), np.float64)
    cosine = row_cosines(affinity)
    np.fill_diagonal(cosine, 0)
    if threshold is None:
        if not 1 <= n_features <= len(affinity):
            raise InputError(f"n_features must be from 1 to the {len(affinity)} rows of affinity, not {n_features}.")
        # Constant features resemble nothing, so K of them would pass any threshold.
        varying = affinity.any(axis=1)
        threshold = _lowest_threshold(cosine[np.ix_(varying, varying)], min(n_features, int(varying.sum())))
    largest = cosine.max()
    return np.where(cosine >= threshold, cosine / largest, 0) if largest > 0 else np.zeros_like(cosine)


def _lowest_threshold(cosine: Array, size: int) -> float:
    low, high = 0.0, 1.0 + 1e-6  # Parallel rows have a cosine of 1, give or take rounding.
    for _ in range(_BISECTIONS):
        middle = (low + high) / 2
        if _finds_clique(cosine < middle, size):
            high = middle
        else:
            low = middle
    return high


def _finds_clique(compatible: Array, size: int) -> bool:
    """Grow a set of mutually compatible features, each time by the one that leaves the most candidates."""
    np.fill_diagonal(compatible, False)
    all_degrees = compatible.sum(axis=1, dtype=np.int32)
    for start in np.argsort(-all_degrees, kind="stable")[:_GREEDY_STARTS]:
        candidates, degrees = np.ones(len(compatible), bool), all_degrees.copy()
        choice, found = start, 1
        while found < size and (remaining := candidates & compatible[choice]).any():
            degrees -= compatible[candidates & ~remaining].sum(axis=0, dtype=np.int32)
            candidates = remaining
            choice, found = np.where(candidates, degrees, -1).argmax(), found + 1
        if found >= size:
            return True
    return False
