"""From one feature's activation codes to one number an image (MonoQPM, sections 5.1 and 5.3)."""

import math
from collections.abc import Sequence
from typing import Literal

import numpy as np
from sklearn.decomposition import PCA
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
    centred = block - block.mean(axis=0, dtype=np.float64)
    values = np.linalg.svd(centred, compute_uv=False) ** (1 if spectrum == "singular_values" else 2)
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


def discriminant(codes: Array, labels: Array, n_components: int) -> Array:
    """[n]: the codes on the first LDA direction within their `n_components` principal components."""
    classes, first, index = np.unique(labels, return_index=True, return_inverse=True)
    if np.array_equal(codes, codes[first[index]]):
        raise UnsplittableError("its codes do not vary within any class")
    # With more components than this, some direction would separate the classes perfectly by chance.
    n_components = min(n_components, len(labels) - len(classes))
    # The default solver is randomised at these shapes, and the concepts would change from run to run.
    components = PCA(n_components, svd_solver="full").fit_transform(codes.astype(np.float64))
    with np.errstate(invalid="ignore"):  # scikit-learn divides 0 by 0 when the class means coincide.
        projected = LinearDiscriminantAnalysis(n_components=1).fit_transform(components, labels)
    if not projected.size:
        raise UnsplittableError("its codes do not tell its classes apart")
    values = projected[:, 0]
    # The direction's sign is arbitrary, and the order of the concepts depends on it.
    return values if values[index == 0].mean() <= 0 else -values
