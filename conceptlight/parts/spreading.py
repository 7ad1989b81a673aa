"""Spreading each class's features over the parts."""

from dataclasses import replace

from conceptlight.arrays import Array
from conceptlight.qp.matching import best_distinct_assignment
from conceptlight.qp.problem import Solution


def spread(solution: Solution, affinity: Array, parts: Array, cost: float) -> Solution:
    """The same selection, assigned anew. A class pays `cost` for its second feature on a part, twice for its third.

    Args:
        affinity: [F, C].
        parts: [F], the one that each feature reads.
    """
    gain, parts = affinity[solution.selected].T, parts[solution.selected]
    # A class takes a part's features from its best down, so a feature's price is its rank among them.
    places = (-gain).argsort(axis=1, kind="stable").argsort(axis=1)
    ranks = ((places[:, None, :] < places[:, :, None]) & (parts[:, None] == parts)).sum(axis=2)
    assignment, _ = best_distinct_assignment(gain - cost * ranks, int(solution.assignment[0].sum()))
    return replace(solution, assignment=assignment)
