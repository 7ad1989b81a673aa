"""From one feature's activation codes to one number an image (MonoQPM, sections 5.1 and 5.3)."""

import math
from collections.abc import Sequence
from typing import Literal

import numpy as np
from scipy.linalg import eigh
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

from conceptlight.arrays import Array

Spectrum = Literal["singular_values", "eigenvalues"]


class UnsplittableError(Exception):
    """A feature's images hold nothing to cluster. The message says why."""


def participation_ratio(block: Array, spectrum: Spectrum = "singular_values") -> int:
    """Equation 12, the effective dimension of a block [n, width], and 0 if the block is constant.

    The published figures take singular values and round down. The text takes the covariance's eigenvalues and rounds.
    """
    if not np.ptp(block, axis=0).any():
        return 0
    squares = np.linalg.eigvalsh(_smaller_gram(_centred(block)))
    values = squares[_above_rounding(squares)] ** (0.5 if spectrum == "singular_values" else 1)
    ratio = values.sum() ** 2 / (values**2).sum()
    return math.floor(ratio + 1e-9) if spectrum == "singular_values" else round(ratio)


def choose_depth(ratios: Sequence[int]) -> int:
    """Equation 17: the index of the best block strictly before the overall best, or 0 if there is none.

    Constant blocks have nothing to project, so if only they come before it, the overall best is taken.

    >>> choose_depth([3, 9, 5, 12, 10]), choose_depth([12, 9, 10])
    (1, 0)
    """
    best = int(np.argmax(ratios))
    return int(np.argmax(ratios[:best])) if any(ratios[:best]) else best


def principal_components(codes: Array, n_components: int) -> Array:
    """[n, at most n_components]: exact PCA, strongest first.

    At these shapes scikit-learn's default is randomised, so the concepts would change from run to run, and its exact
    solver is several times slower than the Gram matrix.
    """
    centred = _centred(codes)
    gram = _smaller_gram(centred)
    squares, vectors = eigh(gram, subset_by_index=(max(len(gram) - n_components, 0), len(gram) - 1))
    kept = np.flatnonzero(_above_rounding(squares))[::-1]
    return vectors[:, kept] * np.sqrt(squares[kept]) if len(gram) == len(centred) else centred @ vectors[:, kept]


def components_for(codes: Array, variance: float) -> int:
    """The fewest principal components that hold this share of the variance."""
    totals = np.cumsum(np.linalg.eigvalsh(_smaller_gram(_centred(codes)))[::-1])
    return int(np.argmax(totals >= variance * totals.max())) + 1


def discriminants(codes: Array, labels: Array, n_components: int, n_directions: int = 1) -> Array:
    """[n, at most n_directions]: the codes on the first LDA directions within `n_components` principal components."""
    classes, first, index = np.unique(labels, return_index=True, return_inverse=True)
    if np.array_equal(codes, codes[first[index]]):
        raise UnsplittableError("its codes do not vary within any class")
    # With more components than this, some direction would separate the classes perfectly by chance.
    n_components = max(min(n_components, len(labels) - len(classes)), 1)
    components = principal_components(codes, n_components)
    n_directions = min(n_directions, len(classes) - 1, components.shape[1])
    with np.errstate(invalid="ignore"):  # scikit-learn divides 0 by 0 when the class means coincide.
        projected = LinearDiscriminantAnalysis(n_components=n_directions).fit_transform(components, labels)
    if not projected.size:
        raise UnsplittableError("its codes do not tell its classes apart")
    # A direction's sign is arbitrary, and the order of the concepts depends on it.
    return np.where(projected[index == 0].mean(axis=0) <= 0, projected, -projected)


def _centred(block: Array) -> Array:
    return block - block.mean(axis=0, dtype=np.float64)


def _smaller_gram(centred: Array) -> Array:
    """Either product has the squared singular values as its eigenvalues."""
    return centred @ centred.T if len(centred) <= centred.shape[1] else centred.T @ centred


def _above_rounding(squares: Array) -> Array:
    return squares > 1e-12 * squares.max()
