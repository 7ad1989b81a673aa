"""The constraints hold at any size that has a solution, and any other size is refused."""

import math

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from conceptlight import InputError, qp


@st.composite
def feasible_sizes(draw, most_features):
    """Dense features, selected ones, those of a class, and classes. Often the classes need every subset."""
    k = draw(st.integers(1, most_features))
    m = draw(st.integers(1, k))
    most_classes = min(math.comb(k, m), 40)
    return k + draw(st.integers(0, 3)), k, m, most_classes - draw(st.integers(0, most_classes - 1))


def inputs(n_dense, n_classes, affinities, seed):
    rng = np.random.default_rng(seed)
    affinity = {
        "random": rng.uniform(-1, 1, (n_dense, n_classes)),
        "tied": rng.integers(-1, 2, (n_dense, n_classes)).astype(float),
        "the same for all classes": np.repeat(rng.uniform(-1, 1, (n_dense, 1)), n_classes, axis=1),
        "zero": np.zeros((n_dense, n_classes)),
    }[affinities]
    pairs = np.triu(rng.random((n_dense, n_dense)), 1)
    return affinity, pairs + pairs.T, rng.normal(size=n_dense)


AFFINITIES = st.sampled_from(["random", "tied", "the same for all classes", "zero"])
SEEDS = st.integers(0, 2**32)


def assert_constraints_hold(solution, n_dense, k, m, n_classes):
    selected, rows = solution.selected.tolist(), solution.assignment.tolist()
    assert selected == sorted(set(selected) & set(range(n_dense)))
    assert len(selected) == k
    assert [(len(row), sum(row)) for row in rows] == [(k, m)] * n_classes
    assert len(set(map(tuple, rows))) == n_classes


@given(feasible_sizes(9), AFFINITIES, SEEDS)
@example((1, 1, 1, 1), "zero", 0)
@example((8, 7, 3, 35), "the same for all classes", 0)
def test_the_search_meets_the_constraints(sizes, affinities, seed):
    n_dense, k, m, n_classes = sizes
    assert_constraints_hold(qp.solve(*inputs(n_dense, n_classes, affinities, seed), k, m, restarts=1), *sizes)


@given(feasible_sizes(4), AFFINITIES, SEEDS)
def test_the_exact_solver_meets_the_constraints(sizes, affinities, seed):
    n_dense, k, m, n_classes = sizes
    assert_constraints_hold(qp.solve_exact(*inputs(n_dense, n_classes, affinities, seed), k, m), *sizes)


@given(feasible_sizes(7), st.sampled_from([qp.solve, qp.solve_exact]))
def test_one_class_more_than_there_are_subsets_is_refused(sizes, solver):
    n_dense, k, m, _ = sizes
    with pytest.raises(InputError, match="Raise n_features"):
        solver(*inputs(n_dense, math.comb(k, m) + 1, "random", 0), k, m)
