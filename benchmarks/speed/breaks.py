"""Exact one-dimensional breaks of 16,000 values, for every count up to 30."""

from collections.abc import Iterable, Iterator

import jenkspy
import numpy as np

from benchmarks.speed.measuring import Row, measure, speed_up
from conceptlight.arrays import Array
from splitters.clustering.breaks import jenks_partitions

_MOST = 30


def rows() -> Iterator[Row]:
    rng = np.random.default_rng(0)
    values = rng.normal(size=16_000) + 3 * rng.integers(8, size=16_000)
    ours = measure(lambda: jenks_partitions(values, _MOST), repeats=3)
    theirs = measure(lambda: [jenkspy.jenks_breaks(values, n_classes=count) for count in range(2, _MOST + 1)])
    ascending = np.sort(values)
    cut = [np.split(ascending, np.searchsorted(ascending, breaks[1:-1], side="right")) for breaks in theirs.result]
    excess = max(_error(own) / _error(other) - 1 for own, other in zip(ours.result[1:], cut, strict=True))
    cost = "The same cost" if excess < 1e-9 else f"A COST HIGHER BY {excess:.1e}"
    yield Row("Breaks of 16,000 values, all counts to 30", "jenkspy", f"{speed_up(ours, theirs)}. {cost}", ours.peak)


def _error(groups: Iterable[Array]) -> float:
    return sum(len(group) * float(group.var()) for group in groups)
