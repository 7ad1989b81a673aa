"""The program's bias, as QPM's authors compute it: it prefers features that lie on one spot, away from the border."""

import math

import numpy as np

from conceptlight.arrays import Array

_LARGEST_BIAS = math.sqrt(0.1)
# The defaults of scikit-learn's MeanShift.
_SHARE_OF_NEIGHBOURS, _TOLERANCE, _MOST_SHIFTS = 0.3, 1e-3, 300


def locality_bias(peaks: Array, border_peaks: Array) -> Array:
    """[F], from two sums over the images, in which each image counts by the feature's share of its activation.

    Args:
        peaks: [F], of the largest value of the map's spatial softmax.
        border_peaks: [F], of 1 where the map peaks on its border.
    """
    locality, inwardness = _tidied(peaks), _tidied(-border_peaks)
    return _tidied(np.where(inwardness < 0, locality.min(), locality))


def _tidied(values: Array) -> Array:
    """Without outliers, centred, and scaled to the largest bias."""
    cluster = largest_cluster(values)
    bounded = values.clip(cluster.min(), cluster.max())
    # An outlier keeps its sign. The largest cluster is often that of the features on the border, which is negative,
    # and plain clipping would then give every feature the same bias.
    bounded = np.abs(bounded) * np.sign(values)
    if np.ptp(bounded) == 0:
        return np.zeros_like(bounded)
    centred = bounded - bounded.mean()
    return _LARGEST_BIAS * centred / np.abs(centred).max()


def largest_cluster(values: Array) -> Array:
    """The members of the largest cluster that scikit-learn's `MeanShift()` finds among these numbers, ascending.

    That class shifts one point at a time, and takes half a minute for a ResNet-50's bias. On a line, a window's
    mean is a difference of two running sums.
    """
    values = np.sort(values)
    farthest = max(int(_SHARE_OF_NEIGHBOURS * len(values)), 1) - 1
    bandwidth = np.mean([np.partition(np.abs(values - each), farthest)[farthest] for each in values])
    sums = np.concatenate([[0], values.cumsum()])
    modes, sizes, moving = values.copy(), np.zeros(len(values), int), np.arange(len(values))
    for _ in range(_MOST_SHIFTS + 1):
        before = modes[moving]
        start, end = values.searchsorted(before - bandwidth), values.searchsorted(before + bandwidth, "right")
        sizes[moving] = end - start
        modes[moving] = ((sums[end] - sums[start]) / (end - start)).clip(values[start], values[end - 1])
        if not len(moving := moving[np.abs(modes[moving] - before) > _TOLERANCE * bandwidth]):
            break
    centres: list[float] = []
    for _, mode in sorted(set(zip(sizes.tolist(), modes.tolist(), strict=True)), reverse=True):
        if all(abs(mode - centre) > bandwidth for centre in centres):
            centres.append(mode)
    labels = np.abs(values[:, None] - np.array(centres)).argmin(axis=1)
    return values[labels == np.bincount(labels).argmax()]
