"""The default solver: restarts of an iterated swap search. A heuristic, whose constraints hold exactly."""

import itertools
import math
import time
from dataclasses import replace
from functools import partial

import numpy as np
from threadpoolctl import threadpool_limits

from conceptlight import distributed
from conceptlight.arrays import Array, ArrayOrTensor
from conceptlight.errors import InputError, require_at_least
from conceptlight.progress import progress_bar
from conceptlight.qp.matching import best_distinct_assignment
from conceptlight.qp.problem import Problem, Solution
from conceptlight.qp.swaps import SwapSearch

_KICKS = 30
_LARGEST_KICK = 6


def solve(
    affinity: ArrayOrTensor,
    redundancy: ArrayOrTensor,
    bias: ArrayOrTensor,
    n_features: int = 50,
    n_per_class: int = 5,
    time_limit: float | None = None,
    seed: int = 0,
    *,
    restarts: int = 8,
    progress: bool = False,
) -> Solution:
    """Select `n_features` features and give each class its own `n_per_class` of them.

    Args:
        affinity: [F, C].
        redundancy: Symmetric [F, F]. The diagonal is not used.
        bias: [F].
        time_limit: Seconds to spend, in place of a fixed number of restarts. The result then depends on the machine.
        seed: Decides the result, unless there is a time limit.
        restarts: How many independent searches run when there is no time limit.
        progress: Show a progress bar.
    """
    check_effort(restarts, time_limit)
    require_at_least(0, {"seed": seed})
    deadline = math.inf if time_limit is None else time.monotonic() + time_limit
    problem = Problem.from_arrays(affinity, redundancy, bias, n_features, n_per_class)
    new_search = partial(SwapSearch, problem, best_distinct_assignment, deadline)
    if n_features == len(problem.bias):
        only = new_search().complete(np.arange(n_features))
        return replace(only, optimal=True, history=(only.objective,))

    def restart(number: int) -> Solution:
        return _restart(problem, new_search(), np.random.default_rng([seed, number]))

    in_time = itertools.takewhile(lambda number: not number or time.monotonic() < deadline, itertools.count())
    numbers = range(restarts) if time_limit is None else in_time
    # The products are too small to gain from threads, and one thread sums in one order on any number of cores.
    with threadpool_limits(1), progress_bar("solver", numbers, show=progress, unit="restart") as bar:
        found = distributed.deal(restart, bar)
    history = itertools.accumulate((solution.objective for solution in found), max)
    return replace(max(found, key=lambda solution: solution.objective), history=tuple(history))


def check_effort(restarts: int, time_limit: float | None, prefix: str = "") -> None:
    """`prefix` stands before the argument names in the message."""
    require_at_least(1, {f"{prefix}restarts": restarts})
    require_at_least(0, {f"{prefix}time_limit": time_limit})
    if time_limit == math.inf:
        raise InputError(f"{prefix}time_limit is a budget that the solver spends. Make it finite, or leave it out.")


def _restart(problem: Problem, search: SwapSearch, rng: np.random.Generator) -> Solution:
    n_dense = len(problem.bias)
    best = search.climb(search.relaxed_climb(rng.choice(n_dense, problem.n_features, replace=False)))
    for kick in range(_KICKS):
        if search.exhausted():
            break
        selected = _kicked(best.selected, n_dense, rng)
        # Where many classes want the same features the relaxed objective misleads, so some kicks do without it.
        candidate = search.climb(search.relaxed_climb(selected) if kick % 3 else selected)
        best = candidate if candidate.objective > best.objective else best
    return best


def _kicked(selected: Array, n_dense: int, rng: np.random.Generator) -> Array:
    """The selection with a few features replaced by random ones."""
    others = np.setdiff1d(np.arange(n_dense), selected)
    size = min(int(rng.integers(2, _LARGEST_KICK + 1)), len(selected), len(others))
    result = selected.copy()
    result[rng.choice(len(selected), size, replace=False)] = rng.choice(others, size, replace=False)
    return result
