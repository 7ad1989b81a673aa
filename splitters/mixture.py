"""One-dimensional Gaussian mixtures, started from Fisher-Jenks breaks and chosen by BIC (MonoQPM, section 5.2)."""

import warnings

import jenkspy
import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.mixture import GaussianMixture

from conceptlight.arrays import Array

_VARIANCE_FLOOR = 1e-6


def jenks_groups(values: Array, n_groups: int) -> list[Array]:
    """The partition of `values` with the least squared error, which is the optimal k-means."""
    inner_breaks = jenkspy.jenks_breaks(values, n_classes=n_groups)[1:-1] if n_groups > 1 else []
    group = np.searchsorted(inner_breaks, values, side="left")
    return [values[group == number] for number in np.unique(group)]


def fit_mixture(values: Array, n_components: int) -> GaussianMixture:
    """EM on `values` [n], from the weights, means and variances of their Fisher-Jenks groups."""
    groups = jenks_groups(values, n_components)
    mixture = GaussianMixture(
        len(groups),
        covariance_type="spherical",
        tol=1e-3,
        reg_covar=_VARIANCE_FLOOR,
        max_iter=100,
        # All three are given, because scikit-learn takes any that is missing from a random k-means.
        weights_init=[len(group) / len(values) for group in groups],
        means_init=[[group.mean()] for group in groups],
        precisions_init=[1 / (group.var() + _VARIANCE_FLOOR) for group in groups],
        random_state=0,
    )
    with warnings.catch_warnings():
        # The cap on steps is part of the method: BIC judges the mixture as it then stands.
        warnings.simplefilter("ignore", ConvergenceWarning)
        return mixture.fit(values[:, None])


def memberships(values: Array, max_components: int) -> Array:
    """[n, m]: each value's probability under each component of the mixture of least BIC (equation 13), by mean."""
    counts = range(1, min(max_components, len(np.unique(values))) + 1)
    best = min((fit_mixture(values, count) for count in counts), key=lambda mixture: mixture.bic(values[:, None]))
    return best.predict_proba(values[:, None])[:, np.argsort(best.means_[:, 0])]
