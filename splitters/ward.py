"""The baseline of MonoQPM's section 4.4: cluster each feature's classes by their weights in the dense model."""

import heapq
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.cluster.hierarchy import cut_tree, linkage

from conceptlight.arrays import Array, ArrayOrTensor, checked
from conceptlight.errors import InputError, require_at_least
from conceptlight.qpm.concepts import ConceptSplit
from conceptlight.qpm.study import Images, Training
from splitters.base import Splitter


class WardSplitter(Splitter):
    """Each class owns one concept of each of its features. It looks at no code.

    Args:
        dense_weights: [C, F], the dense model's linear layer. The commands take the run's.
        splits: Cuts a feature, on average. Each goes where it lowers the variance within concepts most, until they are
            spent or every class stands alone.
    """

    def __init__(self, dense_weights: Any = None, splits: float = 1) -> None:
        require_at_least(0, {"splits": splits})
        self.dense_weights = dense_weights
        self.splits = splits
        self.name = f"ward{splits:g}"

    def split(
        self,
        codes: ArrayOrTensor,
        layer_widths: ArrayOrTensor | Sequence[int],
        labels: ArrayOrTensor,
        features: ArrayOrTensor,
        assignment: ArrayOrTensor,
    ) -> ConceptSplit:
        if self.dense_weights is None:
            raise InputError("WardSplitter needs dense_weights: the dense model's linear layer [C, F].")
        assignment = checked("assignment", assignment, (None, None), bool)
        features = checked("features", features, (None, assignment.shape[1]))
        weights = checked("dense_weights", self.dense_weights, (len(assignment), None), np.float64)
        trees = [linkage(weights[own], "ward") if own.sum() > 1 else np.empty((0, 4)) for own in assignment.T]
        # A merge's height grows with the variance that it adds, and with each merge of its tree. So the highest merges
        # of all trees are those that a greedy search would undo.
        merges = ((height, -feature) for feature, tree in enumerate(trees) for height in tree[:, 2])
        undone = [-feature for _, feature in heapq.nlargest(round(self.splits * len(trees)), merges)]
        owners = [_owners(own, trees[feature], 1 + undone.count(feature)) for feature, own in enumerate(assignment.T)]
        return ConceptSplit.of_owners(owners, features)

    def split_by_part(
        self, codes: Array, layer_widths: Array, labels: Array, features: ArrayOrTensor, assignment: Array, parts: Array
    ) -> ConceptSplit:
        return self.split(codes, layer_widths, labels, features, assignment)

    def split_from_run(self, training: Training, images: Images) -> ConceptSplit:
        given = WardSplitter(training.dense_weights, self.splits)
        return given.split(training.codes, training.layer_widths, *training.answers)


def _owners(classes: Array, tree: Array, n_concepts: int) -> Array:
    """bool [C, n_concepts], for the feature that `classes` (bool [C]) have."""
    owns = np.zeros((len(classes), n_concepts), bool)
    owns[classes, cut_tree(tree, n_concepts)[:, 0] if len(tree) else 0] = True
    return owns
