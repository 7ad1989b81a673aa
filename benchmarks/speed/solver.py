"""The quadratic program: stored instances in a fixed time, and small ones whose optimum HiGHS proves."""

import math
import os
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
from scipy import sparse
from scipy.optimize import Bounds, LinearConstraint, milp

from benchmarks.speed.measuring import Row, measure
from conceptlight import qp
from conceptlight.qp.matching import best_distinct_assignment
from conceptlight.qp.problem import Problem
from conceptlight.qp.swaps import SwapSearch

_SECONDS = {"imagenet_1000": 120, "birds_cars_150": 30}  # HiGHS comes last: its memory stays with the process.
_HIGHS_SECONDS = {"birds_cars_150": 240}
_SMALL_INSTANCES = 60
_BOUND_STEPS = 400


def rows() -> Iterator[Row]:
    for name, seconds in _SECONDS.items():
        path = Path(os.environ.get("CONCEPTLIGHT_TEST_DATA", ""), "cases", "qp", f"{name}.npz")
        if path.is_file():
            yield from _stored_instance(path, seconds)
        else:
            yield Row(f"Solver, `{name}`", "", "Not run: CONCEPTLIGHT_TEST_DATA does not hold it")
    n_equal = sum(_is_solved(seed) for seed in range(_SMALL_INSTANCES))
    yield Row(f"Solver, {_SMALL_INSTANCES} small instances", "HiGHS's proved optimum", f"Equal on {n_equal}")


def _stored_instance(path: Path, seconds: int) -> Iterator[Row]:
    case = np.load(path)
    affinity = case["affinity"].astype(np.float64)
    given = affinity, qp.redundancy(affinity, threshold=float(case["threshold"])), case["bias"]
    sizes = int(case["n_features"]), int(case["n_per_class"])
    problem, what = Problem.from_arrays(*given, *sizes), f"Solver, `{path.stem}`"
    # The search ends the step that it is in, so it is given a little less.
    ours = measure(partial(qp.solve, *given, *sizes, time_limit=seconds - 1))
    found, best_known, bound = ours.result.objective, float(case["best_known"]), upper_bound(problem)
    result = f"{found / best_known:.4f} of it: {found:.2f} in {ours.seconds:.0f} s"
    yield Row(what, f"The best known, {best_known:.2f}", result, ours.peak)
    yield Row(what, f"An upper bound, {bound:.1f}", f"{1 - found / bound:.0%} under it")
    if limit := _HIGHS_SECONDS.get(path.stem):
        theirs = _by_highs(problem, limit)
        result = f"It reaches {theirs:.2f}" if theirs is not None else "It finds no solution"
        yield Row(what, f"HiGHS given {limit} s", result)


def upper_bound(problem: Problem) -> float:
    """No solution is better. It leaves out the redundancy, which only costs, and lets classes share their subsets.

    Let each class take any number of features, and pay a price for each beyond m. The best selection is then that of
    the K highest totals, and whatever the prices, its value is a bound. Subgradient steps lower it.
    """
    gain, m = problem.gain, problem.n_per_class
    prices, best = np.quantile(gain, 1 - m / problem.n_features, axis=0), math.inf
    for step in range(_BOUND_STEPS):
        totals = (gain - prices).clip(0).sum(axis=1) + problem.bias
        selected = np.argsort(-totals)[: problem.n_features]
        best = min(best, m * prices.sum() + totals[selected].sum())
        prices -= 0.2 * gain.std() / math.sqrt(1 + step) * (m - (gain[selected] > prices).sum(axis=0)) / m
    return float(best)


def _by_highs(problem: Problem, seconds: float) -> float | None:
    """To its advantage, HiGHS may give classes the same subset. Its selection then gets the best true assignment."""
    n_dense, n_classes = problem.gain.shape
    pairs, eye = np.argwhere(np.triu(problem.redundancy)), sparse.eye_array
    members = np.ones(pairs.size), (np.arange(len(pairs)).repeat(2), pairs.ravel())
    # The columns: a feature is selected, a feature serves a class, both of a pair are selected.
    blocks = [
        [sparse.csr_array(np.ones((1, n_dense))), None, None],
        [None, sparse.kron(np.ones((1, n_dense)), eye(n_classes)), None],
        [-sparse.kron(eye(n_dense), np.ones((n_classes, 1))), eye(problem.gain.size), None],
        [sparse.csr_array(members, shape=(len(pairs), n_dense)), None, -eye(len(pairs))],
    ]
    heights, sizes = [1, n_classes, problem.gain.size, len(pairs)], [problem.n_features, problem.n_per_class]
    limits = np.repeat([*sizes, -np.inf, -np.inf], heights), np.repeat([*sizes, 0, 1], heights)
    values = np.concatenate([problem.bias, problem.gain.ravel(), -problem.redundancy[pairs[:, 0], pairs[:, 1]]])
    found = milp(
        -values,
        constraints=LinearConstraint(sparse.block_array(blocks, format="csr"), *limits),
        integrality=np.arange(len(values)) < n_dense,
        bounds=Bounds(0, 1),
        options={"time_limit": seconds},
    ).x
    if found is None:
        return None
    search = SwapSearch(problem, best_distinct_assignment, math.inf)
    return search.complete(np.flatnonzero(found[:n_dense] > 0.5)).objective


def _is_solved(seed: int) -> bool:
    rng = np.random.default_rng(seed)
    n_dense, n_classes, sizes = rng.integers(12, 19), rng.integers(5, 11), (int(rng.integers(5, 8)), 2 + seed % 2)
    # At this scale the three terms of the objective weigh about the same.
    affinity = 0.01 * (rng.normal(size=(n_dense, n_classes)) + 0.5 * rng.normal(size=(n_dense, 1)))
    given = affinity, qp.redundancy(affinity, sizes[0]), rng.uniform(-0.3, 0.3, n_dense)
    exact = qp.solve_exact(*given, *sizes)
    return exact.optimal and qp.solve(*given, *sizes).objective >= exact.objective - 1e-6
