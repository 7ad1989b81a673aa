"""Which training images stand for a concept: typical ones that have it, and similar ones that lack it.

The strongest activations would be outliers, such as the one photo of a cabin among those of whole aircraft.
"""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from conceptlight.arrays import Array

PRESENT = 0.5
"""The presence from which an image counts as having a concept."""

_CLEARLY_ABSENT = 0.25
_POOL = 240  # Images in all, where the classes allow it. Each costs a decode, and perhaps a pass of the network.
_MOST_OF_A_CLASS = 256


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


class Typical:
    """Chooses among N images of C classes, from their `features` [N, K] and `labels` [N].

    Args:
        typical: [2, K], as `typical_values` gives them.
        assignment: bool [C, K].
    """

    def __init__(self, features: Array, labels: Array, typical: Array, assignment: Array) -> None:
        self._features, self._typical, self._assignment = features, typical, assignment
        self._centres = np.zeros(assignment.shape, np.float32)
        self.ranked: dict[int, Array] = {}
        """For each class that has images, the rows of the half that lies nearest to its median, the nearest first."""
        order = np.argsort(labels, kind="stable")
        present, starts = np.unique(labels[order], return_index=True)
        for label, every in zip(present.tolist(), np.split(order, starts[1:]), strict=True):
            rows = every[:: -(-len(every) // _MOST_OF_A_CLASS)]
            self._centres[label] = np.median(own := features[rows], axis=0)
            distances = np.square(own - self._centres[label]).sum(axis=1)
            self.ranked[label] = rows[np.argsort(distances, kind="stable")][: max(len(rows) // 2, 5)]

    def having(self, feature: int, classes: Sequence[int], count: int) -> list[int]:
        """Rows of as many of the concept's `classes` as there is room for, since what those share is the concept."""
        known = [label for label in classes if label in self.ranked]
        known.sort(key=lambda label: abs(self._centres[label, feature] - self._typical[1, feature]))
        known.sort(key=lambda label: self._of_classes[label, feature] < PRESENT)
        return self._in_turns(feature, known[:count], count, (PRESENT, 1))

    def lacking(self, feature: int, classes: Sequence[int], count: int) -> list[int]:
        """Rows of the classes that lack the feature and are otherwise most like `classes`."""
        others = np.array([label for label in self.ranked if not self._assignment[label, feature]], int)
        if not (others.size and classes):
            return []
        gaps = np.delete(self._of_classes[others] - self._of_classes[list(classes)].mean(axis=0), feature, axis=1)
        is_doubtful = self._of_classes[others, feature] > _CLEARLY_ABSENT
        nearest = others[np.lexsort((np.square(gaps).sum(axis=1), is_doubtful))]
        return self._in_turns(feature, nearest[:count].tolist(), count, (0, _CLEARLY_ABSENT))

    def _in_turns(self, feature: int, classes: list[int], count: int, allowed: tuple[float, float]) -> list[int]:
        """Every class gets its turn before any gets a second. Only images whose presence is `allowed` count."""
        turns = []
        for label in classes:
            values = self._features[self.ranked[label], feature]
            presence = presence_of(values, self._typical[:, feature])
            fits = np.flatnonzero((allowed[0] <= presence) & (presence <= allowed[1]))
            # All concepts draw on the same few images of a class, and there on those with its usual value.
            beyond = np.maximum(fits - _POOL // len(self.ranked) + 1, 0)
            order = np.lexsort((np.abs(values[fits] - self._centres[label, feature]), beyond))
            turns += list(enumerate(self.ranked[label][fits[order[:count]]].tolist()))
        return [row for _, row in sorted(turns, key=lambda turn: turn[0])[:count]]

    @cached_property
    def _of_classes(self) -> Array:
        """[C, K], the presence in each class's median."""
        return presence_of(self._centres, self._typical)
