"""Spreading a class's features over the parts, against brute force."""

from collections import Counter
from itertools import combinations

import numpy as np
import pytest
from scipy.optimize import linear_sum_assignment

from conceptlight import qp
from conceptlight.parts.spreading import spread

PARTS = np.arange(12) // 3


def solved(seed, n_classes):
    affinity = np.random.default_rng(seed).random((12, n_classes))
    return affinity, qp.solve(affinity, np.zeros((12, 12)), np.zeros(12), 9, 3, restarts=1)


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("n_classes", [2, 4])
def test_a_class_takes_the_features_that_are_best_after_the_cost(seed, n_classes):
    affinity, solution = solved(seed, n_classes)
    offered = range(12) if n_classes == 2 else solution.selected  # Two classes have room for features of their own.
    found = spread(solution, affinity, PARTS, 0.3)

    def worth(label, features):
        repeats = sum(n * (n - 1) / 2 for n in Counter(PARTS[[*features]]).values())
        return affinity[[*features], label].sum() - 0.3 * repeats

    table = np.array([[worth(label, each) for each in combinations(offered, 3)] for label in range(n_classes)])
    best = table[linear_sum_assignment(table, maximize=True)].sum()
    assert sum(worth(label, found.selected[own]) for label, own in enumerate(found.assignment)) == pytest.approx(best)


@pytest.mark.parametrize("cost", [0.0, 0.15, 10.0])
def test_classes_keep_their_number_of_features_and_stay_distinct(cost):
    affinity, solution = solved(0, 40)
    assignment = spread(solution, affinity, PARTS, cost).assignment
    assert (assignment.sum(axis=1) == 3).all()
    assert len(np.unique(assignment, axis=0)) == 40
    assert (assignment == solution.assignment).all() == (cost == 0)
