"""Spreading each class's features over the parts."""

from dataclasses import replace

import numpy as np

from conceptlight.arrays import Array
from conceptlight.qp.paired_matching import best_paired_assignment
from conceptlight.qp.problem import Solution


def spread(solution: Solution, affinity: Array, parts: Array, cost: float) -> Solution:
    """Assigned anew. A class pays `cost` for its second feature on a part, and twice that for its third.

    If there is room for each class to have features of its own, the program selects near copies on the class's best
    part. The classes then choose among all features, and otherwise among the selected ones.

    Args:
        affinity: [F, C].
        parts: [F], the one that each feature reads.
    """
    has_room = cost > 0 and solution.assignment.sum() <= len(solution.selected)
    offered = np.arange(len(affinity)) if has_room else solution.selected
    gain, parts = affinity[offered].T, parts[offered]
    # A class takes a part's features from its best down, so a feature's price is its rank among them.
    places = (-gain).argsort(axis=1, kind="stable").argsort(axis=1)
    ranks = ((places[:, None, :] < places[:, :, None]) & (parts[:, None] == parts)).sum(axis=2)
    known = solution.assignment
    assignment = best_paired_assignment(gain - cost * ranks, int(known[0].sum()), solution.pairs, known)
    assert assignment is not None
    kept = assignment.any(axis=0) if has_room else slice(None)
    return replace(solution, selected=offered[kept], assignment=assignment[:, kept])
