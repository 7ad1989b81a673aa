"""An image's print: a few hundred bits that know its copies again, and from which it cannot be seen.

A print describes the middle of an image, which a slightly cropped copy still holds. To compare an image with a print,
every window of the image that could be that middle is tried. The usual perceptual hashes describe the whole frame,
and so lose an image that was cropped by a few percent. `benchmarks/copies.py` measures the constants.
"""

import hashlib
from functools import cache
from itertools import product
from typing import NamedTuple

import numpy as np
import scipy  # Its parts load when they are used, so `predict` does not wait for them.
from PIL import Image

from conceptlight.arrays import Array

SIDE = 56
"""Of the thumbnail that all else is computed from."""
BITS = 256

_MARGIN = 0.1  # Of each side, around the middle. A copy may lack as much.
_EDGES = np.linspace(0, 2 * _MARGIN, 11)
_MIDDLE = 28  # Its side in pixels.
_FINALISTS = 12
_FREQUENCIES = 8
_FAINTEST = 1.5  # In grey levels. Fainter detail is rounding and JPEG's blocks.
_LEAST_SHADED = 0.12  # Drawn shapes reach 0.06, and 99 in 100 photos of a bird in the sky are above this.
_GREY = np.array([0.299, 0.587, 0.114], np.float32)

PRINT = np.dtype([("outline", np.uint8, _FREQUENCIES**2 // 8), ("detail", np.uint8, BITS // 8), ("tint", np.int8, 2)])
"""`outline` has the signs of the lowest frequencies, `detail` those of random sums of edges, and `tint` a colour."""

# The margins above, below, left and right of the middle: in the same frame, then where cropping may have moved it.
_VIEWS = [(*rows, *columns) for rows, columns in product([(0.1, 0.1), (0.02, 0.1), (0.1, 0.02)], repeat=2)]
_VIEWS += [(0.03,) * 4, (0.16,) * 4]

SKETCH = np.dtype([("print", PRINT), ("outline", np.int8, _FREQUENCIES**2)])
"""A print, with the values of the lowest frequencies. They find a copy more surely, and are a coarse picture."""


def thumbnail(image: Image.Image) -> Array:
    """uint8 [SIDE, SIDE, 3] of an RGB image."""
    return np.asarray(image.resize((SIDE, SIDE), Image.Resampling.BILINEAR, reducing_gap=3))


def sketches(thumbnails: Array) -> Array:
    """[N] of `SKETCH`, from [N, SIDE, SIDE, 3]."""
    found, grey = np.zeros(len(thumbnails), SKETCH), thumbnails @ _GREY
    middle = _window(_MARGIN, _MARGIN)
    edges = middle @ _edges(grey) @ middle.T
    found["outline"] = _outline(grey, *_VIEWS[0])
    found["print"]["outline"] = np.packbits(found["outline"] > 0, axis=1)
    found["print"]["detail"] = np.packbits(edges.reshape(len(edges), -1) @ _directions().T > 0, axis=1)
    found["print"]["tint"] = _tint(middle @ np.moveaxis(thumbnails, 3, 1) @ middle.T, edges)
    return found


def views(thumbnails: Array) -> Array:
    """int8 [N, 2 V, F]: the outlines of a few windows near the middle, and then those of their mirror images."""
    grey = thumbnails @ _GREY
    outlines = np.stack([_outline(grey, *margins) for margins in _VIEWS], axis=1)
    return np.concatenate([outlines, outlines * np.tile([1, -1], _FREQUENCIES**2 // 2)], axis=1).astype(np.int8)


def is_plain(thumbnail: Array) -> bool:
    """Whether three shades fill nearly all of it, as in a drawn shape. Some window of that fits any like shape."""
    counts = np.bincount(np.rint(thumbnail @ _GREY).astype(int).ravel(), minlength=256)
    for _ in range(3):
        shade = int(np.convolve(counts, np.ones(5), "same").argmax())
        counts[max(shade - 2, 0) : shade + 3] = 0
    return bool(counts.sum() < _LEAST_SHADED * SIDE**2)


class Match(NamedTuple):
    distance: float
    """The share of the bits that differ: 0 for the same pixels, and near a half for another photo."""
    tint: float
    """How far the colours are apart, or 0 if either image is grey."""


class Windows:
    """All the windows of one image that could be the middle of its original, or of a copy of it."""

    def __init__(self, thumbnail: Array) -> None:
        self._colours = np.moveaxis(thumbnail, 2, 0)
        self._edges = _edges(thumbnail[None] @ _GREY)[0]
        self._columns = (self._edges @ _windows().transpose(0, 2, 1)).reshape(len(_windows()), -1)

    def match(self, other: np.void, is_mirrored: bool, may_be_cropped: bool) -> Match:
        """With a `PRINT`, in the window that fits it best."""
        windows, bits, step = _windows(), np.unpackbits(other["detail"]).astype(bool), -1 if is_mirrored else 1
        finalists = self._best_fits(bits, step) if may_be_cropped else np.empty((2, 0), int)
        rows, columns = (windows[np.append(each, len(windows) // 2)] for each in finalists)  # And the middle itself.
        edges = rows @ self._edges @ columns.transpose(0, 2, 1)
        distances = ((edges[:, :, ::step].reshape(len(edges), -1) @ _directions().T > 0) != bits).mean(axis=1)
        nearest = distances.argmin()
        tint = _tint((rows[nearest] @ self._colours @ columns[nearest].T)[None], edges[nearest, None])[0]
        gap = np.hypot(*(tint - other["tint"])) if tint.any() and other["tint"].any() else 0
        return Match(float(distances[nearest]), float(gap))

    def _best_fits(self, bits: Array, step: int) -> Array:
        """[2, _FINALISTS]. A window is a product of its rows and its columns, so one matrix product scores them all."""
        wanted = (np.where(bits, 1, -1).astype(np.float32) @ _directions()).reshape(_MIDDLE, _MIDDLE)[:, ::step]
        fits = (_windows().transpose(0, 2, 1) @ wanted).reshape(len(_windows()), -1) @ self._columns.T
        return np.array(np.unravel_index(np.argpartition(fits, -_FINALISTS, axis=None)[-_FINALISTS:], fits.shape))


def _edges(grey: Array) -> Array:
    """Fine detail at one contrast everywhere, so that neither the light nor one strong edge decides."""
    fine, wide = _blur(0.8), _blur(2.4)
    detail = fine @ grey @ fine.T - wide @ grey @ wide.T
    return np.round(detail / np.sqrt(_blur(4) @ detail**2 @ _blur(4).T + _FAINTEST**2), 3)


def _outline(grey: Array, top: float, bottom: float, left: float, right: float) -> Array:
    """A photo's spectrum falls with the frequency, and is levelled here so that each value counts."""
    rows, columns = (scipy.fft.dct(_window(*each), axis=0)[:_FREQUENCIES] for each in ((top, bottom), (left, right)))
    centred = grey - grey.mean(axis=(1, 2), keepdims=True)
    values = (rows @ centred @ columns.T * np.hypot(*np.indices((_FREQUENCIES,) * 2)) ** 0.75).reshape(len(grey), -1)
    return np.rint(127 * values / np.linalg.norm(values, axis=1, keepdims=True).clip(min=1))


def _tint(colours: Array, edges: Array) -> Array:
    """[N, 2] from [N, 3, rows, columns]: the colour of what has edges, which is the object on a plain ground."""
    red, green, blue = (colours * edges[:, None] ** 2).sum(axis=(2, 3)).T
    return np.rint(127 * np.stack([red - green, (red + green) / 2 - blue]) / (red + green + blue).clip(min=1)).T


@cache
def _blur(sigma: float) -> Array:
    return scipy.ndimage.gaussian_filter(np.eye(SIDE, dtype=np.float32), (sigma, 0))


@cache
def _window(before: float, after: float) -> Array:
    """[_MIDDLE, SIDE]: it resamples what lies within these margins of one side."""
    centres = SIDE * (before + (1 - before - after) * (np.arange(_MIDDLE) + 0.5) / _MIDDLE)
    weights = np.exp(-(((np.arange(SIDE) + 0.5 - centres[:, None]) / 0.7) ** 2) / 2)
    return (weights / weights.sum(axis=1, keepdims=True)).astype(np.float32)


@cache
def _windows() -> Array:
    return np.stack([_window(*margins) for margins in product(_EDGES.tolist(), repeat=2)])


@cache
def _directions() -> Array:
    """[BITS, _MIDDLE ** 2] of 1 and -1. They come from a hash, since NumPy may change its random numbers."""
    bits = np.unpackbits(np.frombuffer(hashlib.shake_128(b"conceptlight").digest(BITS * _MIDDLE**2 // 8), np.uint8))
    return 2 * bits.reshape(BITS, -1).astype(np.float32) - 1
