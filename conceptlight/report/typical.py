"""Which training images stand for a concept: typical ones that have it, and similar ones that lack it.

The strongest activations would be outliers, such as the one photo of a cabin among those of whole aircraft.
"""

from collections.abc import Callable, Sequence

import numpy as np

from conceptlight.arrays import Array

ByRows = Callable[[list[int]], Array]
"""Gives something for each of some training images."""

PRESENT = 0.5
"""The presence from which an image counts as having a concept."""

_CLEARLY_ABSENT = 0.25
_POOL = 240  # Images in all, where the classes allow it. Each costs a decode, and perhaps a pass of the network.
_FEWEST, _MOST_OF_A_CLASS = 5, 256
_AT_ONCE = 16


def typical_values(features: Array, labels: Array, assignment: Array) -> Array:
    """[2, K]: each feature's median over the images of the classes that lack it, and of those that have it."""
    levels = np.stack([features.min(axis=0), features.max(axis=0)])
    for feature, column in enumerate(assignment.T):
        for has in (False, True):
            if (values := features[column[labels] == has, feature]).size:
                levels[int(has), feature] = np.median(values)
    return levels


def presence_of(features: Array, typical: Array) -> Array:
    """From 0, at or under the first of `typical_values`, to 1, at or over the second."""
    lacking, having = typical
    return np.clip((features - lacking) / np.maximum(having - lacking, 1e-6), 0, 1)


def is_in_view(areas: Array) -> Array:
    """From parts' areas [n, G] in n images. A part may be hidden, or belong to only some kinds of object."""
    return areas >= 0.3 * np.quantile(areas, 0.8, axis=0)


class Typical:
    """Chooses among N images of C classes, from their `features` [N, K] and `labels` [N].

    Args:
        typical: [2, K], as `typical_values` gives them.
        assignment: bool [C, K].
        areas_of: For some rows [n, K], the area of each feature's part. Where it is not in view, a crop shows nothing.

    Attributes:
        ranked: For each class that has images, the rows of a few that lie near its median, the most typical first.
    """

    def __init__(
        self, features: Array, labels: Array, typical: Array, assignment: Array, areas_of: ByRows | None = None
    ) -> None:
        self._features, self._typical, self._assignment = features, typical, assignment
        self._centres, self.ranked = np.zeros(assignment.shape, np.float32), dict[int, list[int]]()
        order = np.argsort(labels, kind="stable")
        present, starts = np.unique(labels[order], return_index=True)
        for label, every in zip(present.tolist(), np.split(order, starts[1:]), strict=True):
            rows = every[:: -(-len(every) // _MOST_OF_A_CLASS)]
            self._centres[label] = np.median(own := features[rows], axis=0)
            nearest = np.argsort(np.square(own - self._centres[label]).sum(axis=1), kind="stable")
            self.ranked[label] = rows[nearest[: max(min(len(rows) // 2, _POOL // len(present)), _FEWEST)]].tolist()
        self._of_classes = presence_of(self._centres, typical)
        pool = [row for own in self.ranked.values() for row in own]
        self._in_view = dict.fromkeys(pool, np.ones(features.shape[1], bool))
        if areas_of:
            areas = np.concatenate([*map(areas_of, batches(pool))])
            self._in_view, sizes = (dict(zip(pool, each, strict=True)) for each in (is_in_view(areas), areas**0.5))
            for label, ranked in self.ranked.items():
                # Usual features do not rule out a second object, or one that is cut off. Usual areas do.
                found = np.array([sizes[row] for row in ranked])
                oddness = np.abs(found - np.median(found, axis=0)).sum(axis=1)
                places = np.argsort(np.arange(len(ranked)) + 2 * oddness.argsort().argsort(), kind="stable")
                self.ranked[label] = [ranked[place] for place in places]

    def having(self, feature: int, classes: Sequence[int], count: int) -> list[int]:
        """Rows of as many of the concept's `classes` as there is room for, since what those share is the concept."""
        known = [label for label in classes if label in self.ranked]
        known.sort(key=lambda label: abs(self._centres[label, feature] - self._typical[1, feature]))
        known.sort(key=lambda label: self._of_classes[label, feature] < PRESENT)
        return self._in_turns(feature, known, count, (PRESENT, 1))

    def lacking(self, feature: int, classes: Sequence[int], count: int) -> list[int]:
        """Rows of the classes that lack the feature and are otherwise most like `classes`."""
        others = np.array([label for label in self.ranked if not self._assignment[label, feature]], int)
        if not (others.size and classes):
            return []
        gaps = np.delete(self._of_classes[others] - self._of_classes[list(classes)].mean(axis=0), feature, axis=1)
        is_doubtful = self._of_classes[others, feature] > _CLEARLY_ABSENT
        nearest = others[np.lexsort((np.square(gaps).sum(axis=1), is_doubtful))]
        return self._in_turns(feature, nearest.tolist(), count, (0, _CLEARLY_ABSENT))

    def _in_turns(self, feature: int, classes: list[int], count: int, allowed: tuple[float, float]) -> list[int]:
        """Every class gets its turn before any gets a second. Only images whose presence is `allowed` count."""
        turns = []
        for label in classes[: 3 * count]:
            rows = self.ranked[label]
            presence = presence_of(values := self._features[rows, feature], self._typical[:, feature])
            is_hidden = np.array([not self._in_view[row][feature] for row in rows])
            # With many classes, all concepts draw on the first few images of each. Of those, the usual value is best.
            beyond = np.maximum(np.arange(len(rows)) - _POOL // len(self.ranked) + 1, 0)
            order = np.lexsort((np.abs(values - self._centres[label, feature]), beyond, is_hidden))
            fitting = order[(allowed[0] <= presence[order]) & (presence[order] <= allowed[1])]
            turns += [((is_hidden[place], turn), rows[place]) for turn, place in enumerate(fitting.tolist())]
        return [row for _, row in sorted(turns, key=lambda turn: turn[0])[:count]]


def batches(rows: list[int]) -> list[list[int]]:
    return [rows[start : start + _AT_ONCE] for start in range(0, len(rows), _AT_ONCE)]
