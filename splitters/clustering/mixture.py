"""One-dimensional Gaussian mixtures, started from Fisher-Jenks breaks and chosen by BIC (MonoQPM, section 5.2)."""

import warnings
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.mixture import GaussianMixture

from conceptlight.arrays import Array

VARIANCE_FLOOR = 1e-6


class Clusters(NamedTuple):
    """Of n values, in the order of their means. `FeatureDetail` describes the fields."""

    probabilities: Array
    weights: Array
    means: Array
    deviations: Array
    bic: Array


def fit_mixture(values: Array, groups: Sequence[Array]) -> GaussianMixture:
    """EM on `values` [n], from the weights, means and variances of the `groups` that they are cut into."""
    mixture = GaussianMixture(
        len(groups),
        covariance_type="spherical",
        tol=1e-3,
        reg_covar=VARIANCE_FLOOR,
        max_iter=100,
        # All three are given, because scikit-learn takes any that is missing from a random k-means.
        weights_init=[len(group) / len(values) for group in groups],
        means_init=[[group.mean()] for group in groups],
        precisions_init=[1 / (group.var() + VARIANCE_FLOOR) for group in groups],
        random_state=0,
    )
    return fitted(mixture, values[:, None])


def fitted(mixture: GaussianMixture, points: Array) -> GaussianMixture:
    with warnings.catch_warnings():
        # The cap on steps is part of the method: BIC judges the mixture as it then stands.
        warnings.simplefilter("ignore", ConvergenceWarning)
        return mixture.fit(points)


def of_least_bic(mixtures: Sequence[GaussianMixture], points: Array) -> Clusters:
    """Equation 13. The means and deviations are those along the first axis of `points` [n, d]."""
    bic = np.array([mixture.bic(points) for mixture in mixtures])
    best = mixtures[int(bic.argmin())]
    order = np.argsort(best.means_[:, 0])
    deviations = np.sqrt(best.covariances_.reshape(len(order), -1)[order, 0])
    return Clusters(best.predict_proba(points)[:, order], best.weights_[order], best.means_[order, 0], deviations, bic)
