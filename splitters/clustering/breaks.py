"""Exact Fisher-Jenks breaks, which are the optimal k-means in one dimension, for every k at once.

The best partition of the first j values into k groups extends a best one into k - 1. The start of its last group never
moves left as j grows, so divide and conquer finds it for all j in O(n log n), where the textbook recurrence takes n².
"""

import numpy as np

from conceptlight.arrays import Array


def jenks_partitions(values: Array, most: int) -> list[list[Array]]:
    """The partitions of `values` [n] with the least squared error, into 1, 2, ... `most` ascending groups.

    Equal values stay together, so the list ends at the number of distinct ones.

    >>> [group.tolist() for group in jenks_partitions(np.array([9, 1, 2, 8]), 2)[1]]
    [[1, 2], [8, 9]]
    """
    ascending = np.sort(values)
    distinct, counts = np.unique(ascending, return_counts=True)
    sizes = np.concatenate([[0], counts.cumsum()])
    sums = np.concatenate([[0], (counts * (distinct - ascending.mean(dtype=np.float64))).cumsum()])
    # A partition's error is a constant, less its gain: the sum over its groups of (their sum)² / (their size).
    gains, last_starts, partitions = sums**2 / sizes.clip(1), [], [[ascending]]
    for n_groups in range(2, min(most, len(distinct)) + 1):
        gains, starts = _with_one_more_group(gains, sums, sizes, n_groups)
        last_starts.append(starts)
        cuts = [len(distinct)]
        for own in reversed(last_starts):
            cuts.insert(0, own[cuts[0]])
        partitions.append(np.split(ascending, sizes[cuts[:-1]]))
    return partitions


def _with_one_more_group(before: Array, sums: Array, sizes: Array, n_groups: int) -> tuple[Array, Array]:
    """For each end j, the best gain of the first j values, and where its last group starts.

    All calls at one depth of the recursion are made together. Each has its ends, `low` to `high`, and the starts that
    are still possible for them, `left` to `right`.
    """
    n = len(sums) - 1
    gains, starts = np.full(n + 1, -np.inf), np.zeros(n + 1, np.intp)
    low, high, left, right = np.array([[n_groups], [n], [n_groups - 1], [n - 1]])
    while len(low):
        middle = (low + high) // 2
        lengths = np.minimum(right, middle - 1) - left + 1
        firsts = lengths.cumsum() - lengths
        start, end = np.arange(lengths.sum()) + (left - firsts).repeat(lengths), middle.repeat(lengths)
        tried = before[start] + (sums[end] - sums[start]) ** 2 / (sizes[end] - sizes[start])
        gains[middle] = np.maximum.reduceat(tried, firsts)
        starts[middle] = best = np.minimum.reduceat(np.where(tried == gains[end], start, n), firsts)
        halves = np.hstack([[low, middle - 1, left, best], [middle + 1, high, best, right]])
        low, high, left, right = halves[:, halves[0] <= halves[1]]
    return gains, starts
