"""From pairs of images that match to the sets of files that show one photo."""

from typing import NamedTuple

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from conceptlight.arrays import Array

SAME_BYTES, SURE, LIKELY = range(3)
"""How well two images match."""

_FEWEST_LOOKALIKES = 8
_MOST_OF_A_CLASS = 0.5
_MOST_OF_ALL = 1 / 3
_MOST_OF_OTHER_LABELS = 0.2


class CopySets(NamedTuple):
    sets: Array
    """[N], a number that the files of one photo share."""
    are_lookalikes: Array
    """bool [N]: it matches many images that are no copies of it."""


def sets_of(pairs: Array, labels: Array) -> CopySets:
    """`pairs` [M, 3] are two rows and how well they match.

    The frames of a fixed camera match as well as the copies of one photo do. But they fill most of the classes, or are
    spread over several classes. Of such lookalikes, only files with the same bytes count as copies.
    """
    pairs = pairs[(pairs[:, 2] != LIKELY) | (labels[pairs[:, 0]] == labels[pairs[:, 1]])]
    sets = _connected(pairs, len(labels))
    counts = coo_array((np.ones(len(labels)), (sets, labels))).tocsr().tocoo()  # Of each class in each set.
    sizes, commonest, share_of_class = np.bincount(sets), np.zeros(sets.max() + 1), np.zeros(sets.max() + 1)
    np.maximum.at(commonest, counts.row, counts.data)
    np.maximum.at(share_of_class, counts.row, counts.data / np.bincount(labels)[counts.col])
    fills_a_class = share_of_class > _MOST_OF_A_CLASS
    fills_a_class &= sizes[fills_a_class].sum() > _MOST_OF_ALL * len(labels)  # Or it is a rare class, oversampled.
    is_a_look = fills_a_class | (sizes - commonest > _MOST_OF_OTHER_LABELS * sizes)
    are_lookalikes = (is_a_look & (sizes >= _FEWEST_LOOKALIKES))[sets]
    kept = pairs[(pairs[:, 2] == SAME_BYTES) | ~are_lookalikes[pairs[:, 0]]]
    return CopySets(_connected(kept, len(labels)), are_lookalikes)


def _connected(pairs: Array, n_images: int) -> Array:
    graph = coo_array((np.ones(len(pairs)), (pairs[:, 0], pairs[:, 1])), shape=(n_images, n_images))
    return connected_components(graph, directed=False)[1]
