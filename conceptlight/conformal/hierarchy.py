"""CHiQPM's hierarchy of an image, and the score whose sets are made of its branches.

Each class is a path: its concepts in the order of their activation in the image, up to the first that is 0. Classes
whose paths begin alike share a branch. An exported `predict.py` holds this code, so it uses NumPy alone.
"""

from collections.abc import Iterable, Sequence

import numpy as np

STOP = -1


class Hierarchy:
    """For C classes with m features each.

    Args:
        concepts: The feature and the classes of each of the M concepts.

    Attributes:
        nodes: What a path can pass through: a class's concepts of one feature, which count together.
    """

    def __init__(self, concepts: Iterable[tuple[int, Sequence[int]]]) -> None:
        owned = dict[int, dict[int, list[int]]]()
        for concept, (feature, classes) in enumerate(concepts):
            for label in classes:
                owned.setdefault(label, {}).setdefault(feature, []).append(concept)
        of_classes = [[tuple(own) for _, own in sorted(owned[label].items())] for label in sorted(owned)]
        self.nodes = sorted({node for own in of_classes for node in own})
        numbers, widest = {node: number for number, node in enumerate(self.nodes)}, max(map(len, self.nodes))
        self._of_classes = np.array([[numbers[node] for node in own] for own in of_classes])
        self._concepts = np.array([(node * widest)[:widest] for node in self.nodes])

    def values(self, activations: np.ndarray) -> np.ndarray:
        """[N, nodes] from the concepts' activations [N, M]."""
        return activations[:, self._concepts].max(axis=2)

    def paths(self, activations: np.ndarray) -> np.ndarray:
        """[N, C, m] nodes, and `STOP` once a path has ended. Of equal values, the lower feature comes first."""
        values = self.values(activations)[:, self._of_classes]
        nodes = np.where(values > 0, self._of_classes, STOP)
        return np.take_along_axis(nodes, np.argsort(-values, axis=2, kind="stable"), axis=2)

    def scores(self, activations: np.ndarray, logits: np.ndarray) -> np.ndarray:
        """[N, C]: -log of the mean probability of the classes that leave the top class's path by the same branch.

        A set is thus the top class and whole branches off its path, taken in the order that keeps sets smallest.
        The paper's score needs a level, for which it uses the calibration images a second time.
        """
        logits, paths = logits.astype(np.float64), self.paths(activations)
        rows, top = np.arange(len(logits)), logits.argmax(axis=1)
        depths = ((paths == paths[rows, top, None]) & (paths != STOP)).cumprod(axis=2).sum(axis=2)
        turns = np.take_along_axis(paths, depths.clip(max=paths.shape[2] - 1)[:, :, None], axis=2)[:, :, 0]
        depths[rows, top] = paths.shape[2]
        names = (rows[:, None] * (paths.shape[2] + 1) + depths) * (len(self.nodes) + 1) + turns - STOP
        branches = np.unique(names.ravel(), return_inverse=True)[1]
        odds = np.exp(logits - logits[rows, top, None])
        means = (np.bincount(branches, odds.ravel()) / np.bincount(branches))[branches].reshape(odds.shape)
        odds[rows, top] = 0
        return np.log1p(odds.sum(axis=1, keepdims=True)) - np.log(means.clip(1e-300, 1))
