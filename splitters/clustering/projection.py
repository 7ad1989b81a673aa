"""From one feature's activation codes to one number an image (MonoQPM, sections 5.1 and 5.3)."""

import math
from collections.abc import Sequence
from typing import Literal

import numpy as np
import torch
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from torch import Tensor

from conceptlight.arrays import Array, ArrayOrTensor
from splitters.clustering.feature_codes import FeatureCodes
from splitters.clustering.scatter import class_means, scatter_about, streamed_discriminants

Spectrum = Literal["singular_values", "eigenvalues"]

_MOST_IN_MEMORY = 1 << 27
"""Code values of one feature: 5,900 images of a ResNet-50, or 1 GB in float64. More are streamed."""


class UnsplittableError(Exception):
    """A feature's images hold nothing to cluster. The message says why."""


def participation_ratio(block: ArrayOrTensor, spectrum: Spectrum = "singular_values") -> int:
    """Equation 12, the effective dimension of a block [n, width], and 0 if the block is constant.

    The published figures take singular values and round down. The text takes the covariance's eigenvalues and rounds.
    """
    exact = torch.as_tensor(block).double()
    if torch.equal(exact[1:], exact[:-1]):
        return 0
    squares = _spectrum(_smaller_gram(_centred(exact)))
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
    centred = _centred(codes)
    gram = _smaller_gram(centred)
    squares, vectors = torch.linalg.eigh(gram)
    kept = np.flatnonzero(_above_rounding(squares.numpy(force=True)))[::-1][:n_components].tolist()
    found = vectors[:, kept] * squares[kept].sqrt() if len(gram) == len(centred) else centred @ vectors[:, kept]
    return found.numpy(force=True)


def components_for(codes: FeatureCodes, variance: float) -> int:
    """The fewest principal components that hold this share of the variance."""
    if _fits_in_memory(codes):
        gram = _smaller_gram(_centred(codes.read()))
    else:
        gram = scatter_about(class_means(codes, np.zeros(len(codes), np.int64))[0][0], codes)
    totals = np.cumsum(_spectrum(gram)[::-1])
    return int(np.argmax(totals >= variance * totals.max())) + 1


def discriminants(codes: FeatureCodes, labels: Array, n_components: int, n_directions: int = 1) -> Array:
    """[n, at most n_directions]: the codes on the first LDA directions within `n_components` principal components."""
    classes, first, index = np.unique(labels, return_index=True, return_inverse=True)
    if all(torch.equal(chunk, codes.some(first[index[places]]).read()) for places, chunk in codes.chunks()):
        raise UnsplittableError("its codes do not vary within any class")
    # With more components than this, some direction would separate the classes perfectly by chance.
    n_components = max(min(n_components, len(labels) - len(classes)), 1)
    n_directions = min(n_directions, len(classes) - 1)
    if _fits_in_memory(codes):
        components = principal_components(codes.read(), n_components)
        lda = LinearDiscriminantAnalysis(n_components=min(n_directions, components.shape[1]))
        with np.errstate(invalid="ignore"):  # scikit-learn divides 0 by 0 when the class means coincide.
            projected = lda.fit_transform(components, labels)
    else:
        projected = streamed_discriminants(codes, index, n_components, n_directions)
    if not projected.size:
        raise UnsplittableError("its codes do not tell its classes apart")
    # A direction's sign is arbitrary, and the order of the concepts depends on it.
    return np.where(projected[index == 0].mean(axis=0) <= 0, projected, -projected)


def _fits_in_memory(codes: FeatureCodes) -> bool:
    return len(codes) * codes.width <= _MOST_IN_MEMORY


def _centred(block: ArrayOrTensor) -> Tensor:
    exact = torch.as_tensor(block).to(torch.float64, copy=True)
    return exact.sub_(exact.mean(dim=0))


def _smaller_gram(centred: Tensor) -> Tensor:
    """Either product has the squared singular values as its eigenvalues."""
    return centred @ centred.T if len(centred) <= centred.shape[1] else centred.T @ centred


def _spectrum(gram: Tensor) -> Array:
    return torch.linalg.eigvalsh(gram).numpy(force=True)


def _above_rounding(squares: Array) -> Array:
    return squares > 1e-12 * squares.max()
