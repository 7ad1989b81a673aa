import itertools
import math
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from scipy.optimize import linear_sum_assignment

from conceptlight import InputError, qp
from conceptlight.qp import matching, search, swaps
from conceptlight.qp.problem import Problem


def instance(seed, n_dense=None):
    """Small, and often with classes so alike, or so many, that they compete for the same features."""
    rng = np.random.default_rng(seed)
    n_dense = n_dense or int(rng.integers(6, 12))
    k = int(rng.integers(3, 7))
    m = int(rng.integers(1, k))
    n_classes = int(rng.integers(2, min(math.comb(k, m), 12) + 1))
    affinity = rng.normal(size=(n_dense, n_classes)) + rng.choice([0, 3]) * rng.normal(size=(n_dense, 1))
    scale = rng.choice([1, 100])  # At 100, redundancy and bias rival the affinity.
    pairs = np.triu(rng.uniform(-0.2, 1, (n_dense, n_dense)) * (rng.random((n_dense, n_dense)) < 0.5), 1)
    return affinity / np.abs(affinity).max(), scale * (pairs + pairs.T), scale * rng.uniform(-0.3, 0.3, n_dense), k, m


def best_total(gain, m):
    """The best distinct assignment's total for gain [C, K], from every subset."""
    table = gain[:, list(itertools.combinations(range(gain.shape[1]), m))].sum(axis=2)
    return table[linear_sum_assignment(table, maximize=True)].sum()


def selection_terms(redundancy, bias, selected):
    return sum(bias[i] for i in selected) - sum(redundancy[i, j] for i, j in itertools.combinations(selected, 2))


def brute_force(affinity, redundancy, bias, k, m):
    weight = 1000 / (m * affinity.shape[1])
    return max(
        weight * best_total(affinity[list(selected)].T, m) + selection_terms(redundancy, bias, selected)
        for selected in itertools.combinations(range(len(affinity)), k)
    )


def assert_valid(solution, affinity, redundancy, bias, k, m):
    n_classes = affinity.shape[1]
    assert len(set(solution.selected)) == len(solution.selected) == k
    assert solution.assignment.dtype == bool
    assert solution.assignment.shape == (n_classes, k)
    assert (solution.assignment.sum(axis=1) == m).all()
    assert len(np.unique(solution.assignment, axis=0)) == n_classes
    assigned = (affinity[solution.selected].T * solution.assignment).sum()
    expected = 1000 / (m * n_classes) * assigned + selection_terms(redundancy, bias, solution.selected)
    assert solution.objective == pytest.approx(expected)


@pytest.mark.parametrize("seed", range(25))
@pytest.mark.parametrize("solver", [qp.solve, qp.solve_exact])
def test_small_instances_are_solved_to_the_optimum(solver, seed):
    problem = instance(seed)
    solution = solver(*problem)
    assert_valid(solution, *problem)
    assert solution.objective == pytest.approx(brute_force(*problem), abs=1e-5)


def test_only_a_proof_is_called_optimal():
    problem = instance(0, n_dense=9)
    assert qp.solve_exact(*problem).optimal
    assert not qp.solve(*problem).optimal


@pytest.mark.parametrize("seed", range(40))
def test_matching_equals_the_assignment_over_all_subsets(seed):
    rng = np.random.default_rng(seed)
    k, m = [(7, 3), (8, 1), (6, 5), (70, 2)][seed % 4]
    n_classes = int(rng.integers(1, min(math.comb(k, m), 40) + 1))
    gain = rng.normal(size=k) + rng.choice([0, 0.05, 1]) * rng.normal(size=(n_classes, k))
    gain = gain.round() if seed % 3 == 0 else gain
    assignment, _ = matching.best_distinct_assignment(gain, m)
    assert (assignment.sum(axis=1) == m).all()
    assert len(np.unique(assignment, axis=0)) == n_classes
    assert gain[assignment].sum() == pytest.approx(best_total(gain, m))


@pytest.mark.parametrize("seed", range(5))
def test_all_swaps_scored_at_once_equal_each_scored_alone(seed):
    affinity, redundancy, bias, k, m = instance(seed, n_dense=10)
    selected = np.random.default_rng(seed).choice(10, k, replace=False)
    problem = Problem.from_arrays(affinity, redundancy, bias, k, m)
    values, _ = swaps.SwapSearch(problem, matching.best_distinct_assignment, math.inf).relaxed_values(selected)
    for feature, place in itertools.product(set(range(10)) - set(selected), range(k)):
        after = [feature, *np.delete(selected, place)]
        best_m = np.sort(affinity[after], axis=0)[-m:].sum() * 1000 / (m * affinity.shape[1])
        assert values[feature, place] == pytest.approx(best_m + selection_terms(redundancy, bias, after))


def test_the_search_keeps_to_the_matching_that_it_is_given():
    def first_classes_share(gain, m):
        """The first two classes must have the same features, which the usual matching forbids."""
        pooled = np.vstack([gain[:2].sum(axis=0), gain[:2].sum(axis=0), gain[2:]])
        return pooled >= np.sort(pooled, axis=1)[:, [-m]], 1

    affinity, redundancy, bias, k, m = instance(0, n_dense=10)
    search = swaps.SwapSearch(Problem.from_arrays(affinity, redundancy, bias, k, m), first_classes_share, math.inf)
    found = search.climb(np.arange(k))
    assert (found.assignment[0] == found.assignment[1]).all()
    assert found.objective > search.complete(np.arange(k)).objective


def test_indistinguishable_classes_still_get_distinct_features():
    problem = (np.zeros((12, 20)), np.zeros((12, 12)), np.zeros(12), 6, 3)
    assert_valid(qp.solve(*problem), *problem)


def test_a_restart_stops_when_its_work_is_spent(monkeypatch):
    problem, calls = instance(1, n_dense=30), []
    monkeypatch.setattr(swaps, "MOST_WORK", 1)
    monkeypatch.setattr(
        search, "best_distinct_assignment", lambda *given: calls.append(1) or matching.best_distinct_assignment(*given)
    )
    assert_valid(qp.solve(*problem, restarts=3), *problem)
    assert len(calls) == 3


def test_the_seed_decides_the_result_and_tensors_equal_arrays():
    affinity = np.random.default_rng(0).normal(size=(200, 30))
    arrays = (affinity, qp.redundancy(affinity, 12), np.zeros(200))
    first = qp.solve(*arrays, 12, 3, seed=3, restarts=2)
    second = qp.solve(*map(torch.from_numpy, arrays), 12, 3, seed=3, restarts=2)
    assert (first.selected == second.selected).all()
    assert (first.assignment == second.assignment).all()
    assert first.history == second.history


def test_a_time_limit_is_spent_and_even_none_of_it_gives_a_solution(monkeypatch):
    problem = instance(1, n_dense=10)
    assert_valid(qp.solve(*problem, time_limit=0), *problem)
    ticks = itertools.count()
    for module in (search, swaps):
        monkeypatch.setattr(module, "time", SimpleNamespace(monotonic=lambda: next(ticks)))
    assert len(qp.solve(*problem, time_limit=1000, restarts=1).history) > 1
    assert 1000 <= next(ticks) < 1010


@pytest.mark.parametrize(
    ("k", "m", "message"),
    [
        (9, 2, "only 8 features"),
        (3, 4, "more than n_features"),
        (4, 2, "6 classes.* 7.*n_features.* 5"),
        (4, 4, "at least 6"),
        (4, 0, "n_per_class must"),
    ],
)
def test_impossible_sizes_are_refused(k, m, message):
    with pytest.raises(InputError, match=message):
        qp.solve(np.zeros((8, 7)), np.zeros((8, 8)), np.zeros(8), k, m)


def test_other_bad_input():
    with pytest.raises(InputError, match="symmetric"):
        qp.solve(np.zeros((4, 2)), np.triu(np.ones((4, 4))), np.zeros(4), 3, 1)
    with pytest.raises(InputError, match=r"Use qp\.solve"):
        qp.solve_exact(np.zeros((200, 10)), np.zeros((200, 200)), np.zeros(200))
