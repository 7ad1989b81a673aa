"""The default solver: restarts of an iterated swap search. A heuristic, whose constraints hold exactly."""

import hashlib
import itertools
import math
import time
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from conceptlight import distributed
from conceptlight.arrays import Array, ArrayOrTensor
from conceptlight.errors import InputError, require_at_least
from conceptlight.progress import progress_bar
from conceptlight.qp.matching import best_distinct_assignment
from conceptlight.qp.paired_matching import best_paired_assignment, first_paired_assignment, is_small
from conceptlight.qp.pairs import UnmetPairsError
from conceptlight.qp.problem import Problem, Solution
from conceptlight.qp.swaps import MOST_WORK, Matching, SwapSearch

_KICKS = 30
_LARGEST_KICK = 6
_PAIRED_MATCHINGS, _SMALL_PAIRED_MATCHINGS = 20, 100  # In each restart.


def solve(
    affinity: ArrayOrTensor,
    redundancy: ArrayOrTensor,
    bias: ArrayOrTensor,
    n_features: int = 50,
    n_per_class: int = 5,
    time_limit: float | None = None,
    seed: int = 0,
    *,
    pairs: ArrayOrTensor | None = None,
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
        pairs: [P, 2] classes. The two of each pair get all but one of their features in common, as in CHiQPM.
        restarts: How many independent searches run when there is no time limit.
        progress: Show a progress bar.
    """
    check_effort(restarts, time_limit)
    require_at_least(0, {"seed": seed})
    deadline = math.inf if time_limit is None else time.monotonic() + time_limit
    problem = Problem.from_arrays(affinity, redundancy, bias, n_features, n_per_class, pairs)
    matchings = [best_distinct_assignment, *([_paired_matching(problem)] if len(problem.pairs) else [])]
    new_search = partial(SwapSearch, problem, deadline=deadline)
    if n_features == len(problem.bias):
        only = new_search(matchings[-1]).complete(np.arange(n_features))
        return replace(only, optimal=not len(problem.pairs), history=(only.objective,))

    def restart(number: int) -> Solution:
        """With pairs, it goes on from the best selection without them, since their matching is much slower."""
        rng, (first, *others) = np.random.default_rng([seed, number]), map(new_search, matchings)
        start = first.relaxed_climb(rng.choice(len(problem.bias), n_features, replace=False))
        best = _restart(problem, first, start, rng)
        return _restart(problem, others[0], best.selected, rng) if others else best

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


def _paired_matching(problem: Problem) -> Matching:
    """An assignment that meets the pairs on one selection meets them on any, so the first is kept to fall back on."""
    sizes = problem.n_features, problem.n_per_class
    if (known := first_paired_assignment(problem.gain, *sizes, problem.pairs)) is None:
        raise UnmetPairsError(len(problem.pairs), *sizes)
    work = MOST_WORK // (_SMALL_PAIRED_MATCHINGS if is_small(len(known), *sizes) else _PAIRED_MATCHINGS)
    found = dict[bytes, Any]()

    def matching(gain: Array, n_per_class: int) -> tuple[Array, int]:
        if (key := hashlib.sha256(gain.tobytes()).digest()) not in found:  # Restarts meet the same selections.
            found[key] = best_paired_assignment(gain, n_per_class, problem.pairs, known)
        return found[key], work

    return matching


def _restart(problem: Problem, search: SwapSearch, start: Array, rng: np.random.Generator) -> Solution:
    n_dense, best = len(problem.bias), search.climb(start)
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
