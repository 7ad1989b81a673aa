"""Given the selected features, a good assignment in which every pair of classes differs in one feature.

The pairs join the classes into groups. The tightly knit classes of a group share m - 1 features and have one of their
own each, for which the best choice is a matching. The others then take the best features that their partners allow.
"""

import math

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from conceptlight.arrays import Array
from conceptlight.qp.exact import exact_assignment
from conceptlight.qp.matching import best_distinct_assignment
from conceptlight.qp.pairs import are_met

_MOST_VARIABLES = 400  # Up to so many, HiGHS proves the optimum within milliseconds.
_SWEEPS, _TRIES = 3, 4


def is_small(n_classes: int, n_features: int, n_per_class: int) -> bool:
    return n_classes * math.comb(n_features, n_per_class) <= _MOST_VARIABLES


def best_paired_assignment(gain: Array, n_per_class: int, pairs: Array, known: Array | None = None) -> Array | None:
    """For gain [C, K], bool [C, K] with `n_per_class` a row and no two rows alike, or None if none is found.

    Args:
        pairs: [P, 2] classes, which must differ in one feature.
        known: An assignment to at most K features that meets the pairs. With it, the result is never None.
    """
    if are_met(free := best_distinct_assignment(gain, n_per_class)[0], pairs):
        return free
    if (
        is_small(len(gain), gain.shape[1], n_per_class)
        and (best := exact_assignment(gain, n_per_class, pairs)) is not None
    ):
        return best
    layout = _Layout(gain, n_per_class, pairs)
    if not layout.place_groups():
        if known is None:
            return None
        layout.adopt(known)
    layout.improve()
    # The matching moves no paired class, since each would lose more than all the others can gain.
    pinned = gain.copy()
    pinned[layout.classes] = layout.rows * (1 + len(gain) * n_per_class * np.ptp(gain))
    return best_distinct_assignment(pinned, n_per_class)[0]


def first_paired_assignment(gain: Array, n_features: int, n_per_class: int, pairs: Array) -> Array | None:
    """Any that meets the pairs, from the gain [F, C] of all features. It is sought on a few selections."""
    selections = np.argsort(-gain.max(axis=1), kind="stable")[: _TRIES * n_features]
    starts = range(0, len(selections) - n_features + 1, n_features)
    found = (best_paired_assignment(gain[selections[at : at + n_features]].T, n_per_class, pairs) for at in starts)
    return next((each for each in found if each is not None), None)


class _Layout:
    """The features of the classes that are in a pair. `rows` [n, K] is all 0 for a class that has none yet."""

    def __init__(self, gain: Array, n_per_class: int, pairs: Array) -> None:
        self.classes, ends = np.unique(pairs.ravel(), return_inverse=True)
        self.gain, self.m = gain[self.classes], n_per_class
        self.rows = np.zeros_like(self.gain)
        graph = coo_array((np.ones(len(pairs)), (ends[::2], ends[1::2])), shape=(len(self.classes),) * 2)
        self.are_paired = (graph + graph.T).toarray() > 0

    def place_groups(self) -> bool:
        _, group_of = connected_components(self.are_paired)
        for group in np.argsort(-np.bincount(group_of), kind="stable"):
            knit, loose = self._peeled(np.flatnonzero(group_of == group))
            if not (self._share_a_core(knit) and all(map(self._move, reversed(loose)))):
                return False
        return True

    def adopt(self, known: Array) -> None:
        """With its features renamed for the most gain."""
        pattern = known[self.classes]
        old, new = linear_sum_assignment(pattern.T @ self.gain, maximize=True)
        self.rows[:] = 0
        self.rows[:, new] = pattern[:, old]

    def improve(self) -> None:
        for _ in range(_SWEEPS):
            before = self.rows.copy()
            for member in range(len(self.rows)):
                self._move(member)
            if np.array_equal(before, self.rows):
                return

    def _peeled(self, members: Array) -> tuple[Array, list[int]]:
        """Those that are to share a core, and the rest in the order in which they were taken off."""
        room, loose = self.gain.shape[1] - self.m + 1, []
        while len(members) > min(2, room):
            partners = self.are_paired[np.ix_(members, members)].sum(axis=1)
            if partners.min() > 1 and len(members) <= room:
                break
            loose.append(members[partners.argmin()])
            members = np.delete(members, partners.argmin())
        return members, loose

    def _share_a_core(self, members: Array) -> bool:
        """Where that would repeat an earlier group's class, the core gives up one feature after another."""
        own, n_shared = self.gain[members], self.m - 1
        places = np.vstack([np.tile(own.sum(axis=0), (n_shared, 1)), own])
        for _ in range(own.shape[1] - n_shared):
            features = linear_sum_assignment(places, maximize=True)[1]
            core, rows = features[:n_shared], np.eye(own.shape[1])[features[n_shared:]]
            rows[:, core] = 1
            if (rows @ self.rows.T < self.m).all():
                self.rows[members] = rows
                return True
            places[:n_shared, core[places[0, core].argmin()]] = -np.inf
        return False

    def _move(self, member: int) -> bool:
        """To the best features that differ in one from each placed partner's: the first's, with one exchanged."""
        self.rows[member] = 0
        first, *others = (row for row in self.rows[self.are_paired[member]] if row.any())
        values = np.where(first[:, None] > first, self.gain[member] - self.gain[member, :, None], -np.inf)
        for other in others:
            values[first @ other - other[:, None] + other != self.m - 1] = -np.inf
        taken = self.rows[self.rows @ first == self.m - 1] - first
        values[taken.argmin(axis=1), taken.argmax(axis=1)] = -np.inf
        if values.max() == -np.inf:
            return False
        self.rows[member] = first
        self.rows[member, [*divmod(values.argmax(), len(first))]] = 0, 1
        return True
