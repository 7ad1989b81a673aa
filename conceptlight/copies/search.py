"""Finding copies among many images, in a time that grows as n log n.

An index of outlines names each image's likely originals, and only those are compared with it in detail.
"""

import threading
from collections.abc import Sequence
from typing import NamedTuple, cast

import numpy as np
from usearch.index import BatchMatches, Index

from conceptlight.arrays import Array
from conceptlight.copies.prints import Windows, is_plain, views

FARTHEST = 0.16
"""The share of a print's bits in which a copy may differ."""

_FARTHEST_IF_SIMPLE = 0.03
_FARTHEST_IF_SURE = 0.1
_FARTHEST_TINT = 16
_CANDIDATES = 32
_NEAREST = 12  # For each of an image's windows.
_LEAST_LIKENESS = 0.78  # The cosine of two outlines.
_LEAST_LIKENESS_OF_SIGNS = 0.55
_MISSES = 3
_SURE_FINDS, _STRIDE = 4, 7


class Copy(NamedTuple):
    original: int
    is_sure: bool
    """Whether the likeness is enough to say so although the two have different labels."""


class Originals:
    """The images that others may be copies of.

    Args:
        prints: [N] of `PRINT`.
        outlines: [N, F], those of their middles. A stored model has none, since they are a coarse picture. The signs
            in the prints then stand in, and more candidates are compared.
    """

    def __init__(self, prints: Array, outlines: Array | None = None) -> None:
        self._prints, self._has_only_signs = prints, outlines is None
        if outlines is None:
            outlines = 32 * np.unpackbits(prints["outline"], axis=1).astype(np.int8) - 16
            self._nearest, self._least, self._misses = _CANDIDATES, _LEAST_LIKENESS_OF_SIGNS, _CANDIDATES
        else:
            self._nearest, self._least, self._misses = _NEAREST, _LEAST_LIKENESS, _MISSES
        self._outlines = np.ascontiguousarray(outlines)
        self._index = Index(ndim=outlines.shape[1], metric="l2sq", dtype="i8", expansion_search=self._nearest)
        self._searching = threading.Lock()  # A search takes every core, and the index has no room for two.
        if len(prints):  # On one thread, so that the same images give the same index, and so the same split.
            self._index.add(np.arange(len(prints)), self._outlines, threads=1)

    def of(
        self, thumbnails: Array, are_tiny: Sequence[bool] | None = None, own_rows: Sequence[int] | None = None
    ) -> list[list[Copy]]:
        """For each image, some of the originals that it is a copy of. Several threads may call this at once.

        Args:
            are_tiny: Which had too few pixels for a cropped copy to be told from another image. By default none.
            own_rows: Where the images themselves stand among the originals, if they do.
        """
        if not len(self._prints):
            return [[] for _ in thumbnails]
        outlines, count = views(thumbnails), min(self._nearest, len(self._prints))
        if self._has_only_signs:
            outlines = _toward_signs(outlines)
        with self._searching:
            near = cast(BatchMatches, self._index.search(outlines.reshape(-1, outlines.shape[2]), count))
        is_found = np.arange(near.keys.shape[1]) < near.counts[:, None]
        rows = np.where(is_found, near.keys, near.keys[:, :1]).astype(int).reshape(len(outlines), -1)
        are_simple = np.array([*map(is_plain, thumbnails)]) | np.array(are_tiny or False)
        candidates = map(np.setdiff1d, rows, own_rows or [-1] * len(rows))
        return [*map(self._among, thumbnails, outlines, candidates, are_simple)]

    def _among(self, thumbnail: Array, outlines: Array, rows: Array, is_simple: bool) -> list[Copy]:
        likeness = self._outlines[rows].astype(np.float32) @ outlines.T.astype(np.float32) / 127**2
        order = np.argsort(-likeness.max(axis=1), kind="stable")[:_CANDIDATES]
        if not (likely := order[likeness[order].max(axis=1) >= self._least]).size:
            return []
        windows, found, n_misses = Windows(thumbnail), list[Copy](), 0
        for rank, place in enumerate(likely):
            if len(found) >= _SURE_FINDS and rank % _STRIDE:  # Near and far finds tie a large set together.
                continue
            is_mirrored = likeness[place].argmax() >= len(outlines) // 2
            distance, tint = windows.match(self._prints[rows[place]], is_mirrored, may_be_cropped=not is_simple)
            if distance <= (_FARTHEST_IF_SIMPLE if is_simple else FARTHEST) and tint <= _FARTHEST_TINT:
                # The mirror image of an arrow or a letter is of another class.
                is_sure = distance == 0 and not is_mirrored if is_simple else distance <= _FARTHEST_IF_SURE
                found.append(Copy(int(rows[place]), bool(is_sure)))
            elif (n_misses := n_misses + 1) == self._misses:
                break
        return found


def _toward_signs(outlines: Array) -> Array:
    """Or a few strong frequencies, which most images of a dataset share, would decide."""
    roots = np.sign(outlines) * np.sqrt(np.abs(outlines.astype(np.float32)))
    return np.rint(127 * roots / np.linalg.norm(roots, axis=2, keepdims=True).clip(min=1)).astype(np.int8)
