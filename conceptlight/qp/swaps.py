"""Local search over selections, by swapping one selected feature for an unselected one.

The *relaxed* objective lets every class take its m best features, even if another class has the same ones. It bounds
the true objective from above, and one matrix product gives its change under all F x K swaps.
"""

import time
from collections.abc import Callable

import numpy as np

from conceptlight.arrays import Array
from conceptlight.qp.problem import Problem, Solution

Matching = Callable[[Array, int], tuple[Array, int]]
"""From the selected features' gain [C, K] and m: the best allowed assignment, bool [C, K], and its work."""

_TOLERANCE = 1e-7
_SWAPS_TRIED = 40
# Where most classes compete for the same features, a matching costs a hundred times the usual. Capping the work, and
# not the seconds, keeps such a search short and its result reproducible.
MOST_WORK = 3_000_000


class SwapSearch:
    """Climbs from a selection to a local optimum, unless its work or its `deadline` (`time.monotonic`) runs out."""

    def __init__(self, problem: Problem, matching: Matching, deadline: float) -> None:
        self._problem = problem
        self._matching = matching
        self._deadline = deadline
        self._solutions: dict[bytes, Solution] = {}
        self._work = 0

    def exhausted(self) -> bool:
        return self._work >= MOST_WORK or time.monotonic() >= self._deadline

    def relaxed_climb(self, selected: Array) -> Array:
        """Take the best swap until none raises the relaxed objective."""
        while not self.exhausted():
            values, current = self.relaxed_values(selected)
            best = int(values.argmax())
            if values.flat[best] <= current + _TOLERANCE:
                break
            selected = _swapped(selected, best)
        return selected

    def climb(self, selected: Array) -> Solution:
        """Take the first swap that raises the true objective, trying the most promising, until none does."""
        current = self.complete(selected)
        while True:
            values = self.relaxed_values(current.selected)[0].ravel()
            hopeful = np.flatnonzero(values > current.objective + _TOLERANCE)
            for swap in hopeful[np.argsort(-values[hopeful], kind="stable")[:_SWAPS_TRIED]]:
                if self.exhausted():
                    return current
                candidate = self.complete(_swapped(current.selected, swap))
                if candidate.objective > current.objective + _TOLERANCE:
                    current = candidate
                    break
            else:
                return current

    def complete(self, selected: Array) -> Solution:
        """The best solution with these features."""
        selected = np.sort(selected)
        if (key := selected.tobytes()) not in self._solutions:
            assignment, work = self._matching(self._problem.gain[selected].T, self._problem.n_per_class)
            self._work += work
            self._solutions[key] = self._problem.solution(selected, assignment)
        return self._solutions[key]

    def relaxed_values(self, selected: Array) -> tuple[Array, float]:
        """The relaxed objective [F, K] with feature f in the place of the k-th selected one, and as it is now."""
        problem, m = self._problem, self._problem.n_per_class
        gain = problem.gain[selected].T
        order = np.argsort(-gain, axis=1, kind="stable")
        descending = np.take_along_axis(gain, order, axis=1)
        weakest = descending[:, m - 1]
        reserve = descending[:, m] if len(selected) > m else -np.inf
        uses = np.zeros_like(gain)
        np.put_along_axis(uses, order[:, :m], 1, axis=1)

        # A newcomer displaces a class's weakest feature if it is better. A class that also loses a feature fills the
        # gap with its reserve, its old weakest or the newcomer: the middle one of the three.
        overlap = problem.redundancy[selected].T
        total_overlap = overlap.sum(axis=1)
        arrival = np.maximum(problem.gain, weakest).sum(axis=1) - weakest.sum() + problem.bias - total_overlap
        departure = (gain * uses).sum(axis=0) + problem.bias[selected] - total_overlap[selected]
        refill = problem.gain.clip(reserve, weakest) @ uses

        current = float(descending[:, :m].sum()) + problem.selection_value(selected)
        values = current + arrival[:, None] - departure + refill + overlap
        values[selected] = -np.inf
        return values, current


def _swapped(selected: Array, swap: int) -> Array:
    feature, place = divmod(swap, len(selected))
    result = selected.copy()
    result[place] = feature
    return result
