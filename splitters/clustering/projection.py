"""From one feature's activation codes to one number an image (MonoQPM, sections 5.1 and 5.3)."""

import math
from collections.abc import Sequence
from typing import Literal

import numpy as np
import torch
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

from conceptlight.arrays import Array, ArrayOrTensor
from splitters.clustering.feature_codes import FeatureCodes
from splitters.clustering.gram import centred, decomposed, smaller_gram, spectrum_of, threads_for
from splitters.clustering.scatter import class_means, scatter_about, streamed_discriminants

Spectrum = Literal["singular_values", "eigenvalues"]

_MOST_IN_MEMORY = 1 << 27
"""Code values of one feature: 5,900 images of a ResNet-50, or 1 GB in float64. More are streamed."""
_CLEARLY = 1e-4  # Of the total scatter along a direction. scikit-learn treats what is near 0 in ways of its own.


class UnsplittableError(Exception):
    """A feature's images hold nothing to cluster. The message says why."""


def participation_ratio(block: ArrayOrTensor, spectrum: Spectrum = "singular_values") -> int:
    """Equation 12, the effective dimension of a block [n, width], and 0 if the block is constant.

    The published figures take singular values and round down. The text takes the covariance's eigenvalues and rounds.
    """
    codes = torch.as_tensor(block).detach()
    if torch.equal(codes[:1], codes[-1:]) and torch.equal(codes[1:], codes[:-1]):
        return 0
    squares = spectrum_of(smaller_gram(codes))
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


def principal_components(codes: ArrayOrTensor, n_components: int) -> Array:
    """[n, at most n_components]: exact PCA, strongest first.

    At these shapes scikit-learn's default is randomised, so the concepts would change from run to run, and its exact
    solver is several times slower than the Gram matrix.
    """
    values = torch.as_tensor(codes).detach()
    squares, vectors = decomposed(smaller_gram(values))
    kept = np.flatnonzero(_above_rounding(squares))[::-1][:n_components]
    if len(squares) == len(values):
        return vectors[:, kept] * np.sqrt(squares[kept])
    with threads_for(len(values)):
        return centred(values.cpu()) @ vectors[:, kept]


def components_for(codes: FeatureCodes, variance: float) -> int:
    """The fewest principal components that hold this share of the variance."""
    if _fits_in_memory(codes):
        gram = smaller_gram(codes.read())
    else:
        with threads_for(len(codes)):
            gram = scatter_about(class_means(codes, np.zeros(len(codes), np.int64))[0][0], codes)
    with threads_for(len(gram)):
        totals = np.cumsum(spectrum_of(gram)[::-1])
    return int(np.argmax(totals >= variance * totals.max())) + 1


def discriminants(codes: FeatureCodes, labels: Array, n_components: int, n_directions: int = 1) -> Array:
    """[n, at most n_directions]: the codes on the first LDA directions within `n_components` principal components."""
    classes, first, index = np.unique(labels, return_index=True, return_inverse=True)
    like_the_first = (torch.equal(chunk, codes.some(first[index[places]]).read()) for places, chunk in codes.chunks())
    if torch.equal(codes.some(slice(-1, None)).read(), codes.some(first[index[-1:]]).read()) and all(like_the_first):
        raise UnsplittableError("its codes do not vary within any class")
    # With more components than this, some direction would separate the classes perfectly by chance.
    n_components = max(min(n_components, len(labels) - len(classes)), 1)
    n_directions = min(n_directions, len(classes) - 1)
    if _fits_in_memory(codes):
        projected = _on_lda_directions(principal_components(codes.read(), n_components), index, n_directions)
    else:
        with threads_for(len(codes)):
            projected = streamed_discriminants(codes, index, n_components, n_directions)
    if not projected.size:
        raise UnsplittableError("its codes do not tell its classes apart")
    # A direction's sign is arbitrary, and the order of the concepts depends on it.
    return np.where(projected[index == 0].mean(axis=0) <= 0, projected, -projected)


def _on_lda_directions(components: Array, index: Array, n_directions: int) -> Array:
    """What scikit-learn's LDA gives, up to sign, for classes `index` [n] from 0.

    Principal components of length 1 have the identity as their total scatter, so the classes' means alone decide.
    """
    n_directions, sizes = min(n_directions, components.shape[1]), np.bincount(index)
    whitened = components / np.linalg.norm(components, axis=0)
    between = (np.arange(len(sizes))[:, None] == index) @ whitened / np.sqrt(sizes)[:, None]
    _, roots, turns = np.linalg.svd(between, full_matrices=False)
    shares = roots[:n_directions] ** 2
    if shares.min() > _CLEARLY and shares.max() < 1 - _CLEARLY:
        return whitened @ turns[:n_directions].T * np.sqrt(len(index) / (1 - shares))
    with np.errstate(invalid="ignore"):  # scikit-learn divides 0 by 0 when the class means coincide.
        return LinearDiscriminantAnalysis(n_components=n_directions).fit_transform(components, index)


def _fits_in_memory(codes: FeatureCodes) -> bool:
    return len(codes) * codes.width <= _MOST_IN_MEMORY


def _above_rounding(squares: Array) -> Array:
    return squares > 1e-12 * squares.max()
