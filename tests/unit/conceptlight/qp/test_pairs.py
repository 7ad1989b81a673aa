"""CHiQPM's pairs, in both solvers."""

import itertools
import logging
import re

import numpy as np
import pytest

from conceptlight import InputError, qp
from conceptlight.parts.spreading import spread
from conceptlight.qp.paired_matching import best_paired_assignment
from conceptlight.qp.pairs import checked_pairs, most_pairs
from conceptlight.qpm.assigning import AssignSettings, solved


def instance(seed, n_dense, n_classes):
    """Classes in three families, so that the nearest pairs hang together."""
    rng = np.random.default_rng(seed)
    affinity = rng.normal(size=(n_dense, n_classes)) + rng.normal(size=(n_dense, 3))[:, np.arange(n_classes) % 3]
    return 0.01 * affinity, qp.redundancy(affinity, 4), rng.uniform(-0.3, 0.3, n_dense)


def assert_valid(assignment, m, pairs):
    assert (assignment.sum(axis=1) == m).all()
    assert len(np.unique(assignment, axis=0)) == len(assignment)
    assert [(assignment[one] & assignment[other]).sum() for one, other in pairs] == [m - 1] * len(pairs)


def brute_force(affinity, redundancy, bias, k, m, pairs):
    subsets = np.array([np.isin(range(k), each) for each in itertools.combinations(range(k), m)], float)
    every = subsets[np.array([*itertools.permutations(range(len(subsets)), affinity.shape[1])])]
    allowed = every[((every[:, pairs[:, 0]] * every[:, pairs[:, 1]]).sum(axis=2) == m - 1).all(axis=1)]
    return max(
        1000 / (m * affinity.shape[1]) * np.einsum("ack,kc->a", allowed, affinity[selected]).max()
        + bias[selected].sum()
        - redundancy[np.ix_(selected, selected)].sum() / 2
        for selected in map(list, itertools.combinations(range(len(affinity)), k))
    )


@pytest.mark.parametrize("solver", [qp.solve, qp.solve_exact])
@pytest.mark.parametrize("seed", [0, 1, 2, *(pytest.param(each, marks=pytest.mark.slow) for each in range(3, 20))])
def test_small_instances_reach_the_optimum(solver, seed):
    given, m = instance(seed, n_dense=7, n_classes=4), 2 + seed % 2
    pairs = qp.nearest_pairs(given[0], 3 + seed % 3)
    solution = solver(*given, 5, m, pairs=pairs)
    assert_valid(solution.assignment, m, pairs)
    assert solution.objective == pytest.approx(brute_force(*given, 5, m, pairs))


@pytest.mark.parametrize(("seed", "n_classes", "k", "m"), [(0, 30, 20, 5), (1, 60, 30, 4), (2, 12, 9, 6), (3, 8, 9, 1)])
def test_every_constraint_holds_on_larger_instances_also_after_spreading_over_parts(seed, n_classes, k, m):
    given = instance(seed, 36, n_classes)
    pairs = qp.nearest_pairs(given[0], n_classes // 2)
    solution = qp.solve(*given, k, m, pairs=pairs, time_limit=0)
    assert_valid(solution.assignment, m, pairs)
    assert_valid(spread(solution, 100 * given[0], np.arange(36) % 4, cost=0.5).assignment, m, pairs)


def test_a_lone_pair_gets_the_best_features_that_it_can_have():
    gain = np.random.default_rng(0).normal(size=(2, 12))
    subsets = np.array([np.isin(range(12), each) for each in itertools.combinations(range(12), 3)], float)
    totals = (subsets @ gain[0])[:, None] + subsets @ gain[1]
    found = best_paired_assignment(gain, 3, np.array([[0, 1]]))
    assert gain[found].sum() == pytest.approx(totals[subsets @ subsets.T == 2].max())


def test_a_known_assignment_stands_in_where_none_is_found():
    grid = np.array([np.isin(range(8), [row, 4 + column]) for row in range(4) for column in range(4)])
    pairs = checked_pairs(np.argwhere(np.triu(grid.astype(int) @ grid.T == 1)), 16)
    gain = np.random.default_rng(0).normal(size=grid.shape)
    assert best_paired_assignment(gain, 2, pairs) is None
    assert_valid(best_paired_assignment(gain, 2, pairs, known=grid), 2, pairs)


def test_the_pairs_are_the_nearest_columns():
    assert qp.nearest_pairs(np.array([[0.0, 10, 1, 7]]), 2).tolist() == [[0, 2], [1, 3]]


@pytest.mark.parametrize(("k", "m"), [(4, 2), (5, 2), (5, 3)])
def test_the_most_pairs_are_those_of_brute_force(k, m):
    subsets = [*map(set, itertools.combinations(range(k), m))]
    for n_classes in range(2, len(subsets) + 1):
        counts = (
            sum(len(one & other) == m - 1 for one, other in itertools.combinations(chosen, 2))
            for chosen in itertools.combinations(subsets, n_classes)
        )
        assert most_pairs(n_classes, k, m) == max(counts)


def test_a_density_that_cannot_be_met_is_refused_with_the_largest_that_can():
    with pytest.raises(InputError, match=r"assign\.pair_density") as refusal:
        AssignSettings(5, 2, pair_density=3).sizes(20, 7)
    largest = float(re.search(r"Lower it to (\S+)", str(refusal.value))[1])
    assert AssignSettings(5, 2, pair_density=largest).sizes(20, 7) == (5, 2)
    assert AssignSettings(pair_density=largest).n_pairs(7) == most_pairs(7, 5, 2)


@pytest.mark.parametrize("solver", [qp.solve, qp.solve_exact])
@pytest.mark.parametrize("pairs", [[*itertools.combinations(range(4), 2)], [[0, 0]], [[0, 4]], [[0, 1, 2]]])
def test_pairs_that_cannot_hold_are_refused(solver, pairs):
    with pytest.raises(InputError, match="pairs"):
        solver(*instance(0, 4, 4), 4, 2, pairs=np.array(pairs))


def test_a_run_keeps_the_nearest_pairs_that_it_can_and_says_so(caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("conceptlight"), "propagate", True)
    affinity = np.random.default_rng(0).normal(size=(4, 6)) * [0.1, 0.1, 0.1, 0.1, 9, 9]  # Four classes are all pairs.
    solution = solved(affinity, np.zeros((4, 4)), np.zeros(4), AssignSettings(4, 2, pair_density=1), 0, progress=False)
    assert "nearest 5 of 6 pairs" in caplog.text
    assert_valid(solution.assignment, 2, qp.nearest_pairs(affinity, 5))
