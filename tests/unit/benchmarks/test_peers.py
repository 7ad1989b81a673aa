"""What the benchmarks set conceptlight against is itself right."""

import numpy as np
import pytest

from benchmarks.speed import solver, splitting
from conceptlight import qp
from conceptlight.qp.problem import Problem
from splitters import MonoQPMSplitter


def test_the_splitter_gives_the_concepts_of_the_plain_libraries():
    given = splitting.instance(8, [30, 200, 60, 400])
    found = splitting.concepts_of(MonoQPMSplitter().split(**given))
    assert found == splitting.plain_concepts(**given)
    assert max(map(len, found)) > 1


@pytest.mark.parametrize("seed", range(5))
def test_the_upper_bound_holds_and_highs_reaches_the_optimum_where_classes_do_not_compete(seed):
    rng = np.random.default_rng(seed)
    affinity = 0.01 * rng.normal(size=(12, 3))
    given = affinity, qp.redundancy(affinity, 6), rng.uniform(-0.3, 0.3, 12), 6, 2
    optimum, problem = qp.solve_exact(*given).objective, Problem.from_arrays(*given)
    assert optimum - 1e-9 <= solver.upper_bound(problem) < 1.5 * optimum
    assert solver._by_highs(problem, 60) == pytest.approx(optimum, rel=0.05)
