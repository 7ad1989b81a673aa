"""Given the selected features, the best assignment in which no two classes have the same ones.

That is a bipartite matching of classes to m-subsets. There are too many subsets to list, so each class offers its
few best, plus a private stand-in worth as much as its next best. A matching that uses no stand-in is optimal among
all subsets. Otherwise the classes that fell back on theirs offer more, and the matching is repeated.
"""

import math

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import min_weight_full_bipartite_matching

from conceptlight.arrays import Array

_FIRST_OFFERS = 4
_GROWTH = 4
_CANDIDATES_AT_ONCE = 1 << 22


def best_distinct_assignment(gain: Array, n_per_class: int) -> tuple[Array, int]:
    """For gain [C, K], the bool assignment [C, K] of highest total with `n_per_class` a row and no two rows alike.

    Also returns the work that it took, as the number of offers over all its matchings.
    """
    n_classes, n_features = gain.shape
    n_subsets = math.comb(n_features, n_per_class)
    owners, values, subsets = np.empty(0, np.intp), np.empty(0), np.empty((0, n_per_class), np.intp)
    stand_in_values = np.full(n_classes, -np.inf)
    needy, n_offers, work = np.arange(n_classes), _FIRST_OFFERS, 0

    while len(needy):
        # C offers always suffice, since the other classes can take at most C - 1 of them.
        n_offers = min(n_offers, n_classes)
        complete = n_offers == n_classes or n_offers >= n_subsets
        new_values, new_subsets = best_subsets(gain[needy], n_per_class, min(n_offers + 1, n_subsets))
        stand_in_values[needy] = -np.inf if complete else new_values[:, -1]
        new_values, new_subsets = new_values[:, :n_offers], new_subsets[:, :n_offers]
        keep = ~np.isin(owners, needy)
        owners = np.concatenate([owners[keep], needy.repeat(new_values.shape[1])])
        values = np.concatenate([values[keep], new_values.ravel()])
        subsets = np.concatenate([subsets[keep], new_subsets.reshape(-1, n_per_class)])
        taken = _match(owners, values, subsets, stand_in_values)
        work += len(owners)
        needy, n_offers = np.flatnonzero(taken < 0), n_offers * _GROWTH

    assignment = np.zeros(gain.shape, bool)
    np.put_along_axis(assignment, subsets[taken], True, axis=1)
    return assignment, work


def best_subsets(gain: Array, size: int, count: int) -> tuple[Array, Array]:
    """Each row's `count` best subsets of `size` columns, best first: sums [R, count] and columns [R, count, size]."""
    rows_at_once = max(1, _CANDIDATES_AT_ONCE // (count * gain.shape[1]))
    parts = [_beam(gain[start : start + rows_at_once], size, count) for start in range(0, len(gain), rows_at_once)]
    return np.concatenate([sums for sums, _ in parts]), np.concatenate([columns for _, columns in parts])


def _beam(gain: Array, size: int, count: int) -> tuple[Array, Array]:
    """Pick places in each row's descending order, one after another.

    A partial subset is best completed by the places right after its last. So its best total is known exactly, and
    keeping the `count` most promising at each step loses none of the `count` best.
    """
    n_rows, n_columns = gain.shape
    n_skips = min(n_columns - size + 1, count)
    order = np.argsort(-gain, axis=1, kind="stable")[:, : size + n_skips - 1]
    descending = np.take_along_axis(gain, order, axis=1)
    cumulative = np.concatenate([np.zeros((n_rows, 1)), descending.cumsum(axis=1)], axis=1)
    rows, skips = np.arange(n_rows)[:, None], np.arange(n_skips)
    sums, skipped, places = np.zeros((n_rows, 1)), np.zeros((n_rows, 1), np.intp), np.empty((n_rows, 1, 0), np.intp)

    for step in range(size):
        completion = cumulative[:, size : size + n_skips] - cumulative[:, step : step + n_skips]
        promise = np.where(skips >= skipped[:, :, None], sums[:, :, None] + completion[:, None, :], -np.inf)
        promise = promise.reshape(n_rows, -1)
        best = np.argsort(-promise, axis=1, kind="stable")[:, :count]
        parent, skipped = np.divmod(best, n_skips)
        sums = np.where(promise[rows, best] > -np.inf, sums[rows, parent] + descending[rows, step + skipped], -np.inf)
        places = np.concatenate([places[rows, parent], (step + skipped)[:, :, None]], axis=2)
    return sums, order[rows[:, :, None], places]


def _match(owners: Array, values: Array, subsets: Array, stand_in_values: Array) -> Array:
    """[C]: the index of the offer that each class gets, or -1 for its stand-in."""
    n_classes = len(stand_in_values)
    # A subset's bit pattern names it. Python's integers take over where 64 bits are too few.
    patterns = (1 << subsets.astype(np.int64 if subsets.max() < 63 else object)).sum(axis=1)
    distinct, subset_ids = np.unique(patterns, return_inverse=True)
    with_stand_in = np.flatnonzero(stand_in_values > -np.inf)
    rows = np.concatenate([owners, with_stand_in]).astype(np.int32)
    columns = np.concatenate([subset_ids, len(distinct) + with_stand_in]).astype(np.int32)
    regret = values.max() - np.concatenate([values, stand_in_values[with_stand_in]])

    # Whole numbers from 1: SciPy reads a cost of 0 as a missing edge, and can cycle on costs that differ by rounding.
    costs = 1 + np.rint(regret / (regret.max() or 1) * 2.0**36)
    graph = csr_array((costs, (rows, columns)), shape=(n_classes, len(distinct) + n_classes))
    _, column_of_class = min_weight_full_bipartite_matching(graph)
    chosen = np.flatnonzero(subset_ids == column_of_class[owners])
    taken = np.full(n_classes, -1)
    taken[owners[chosen]] = chosen
    return taken
