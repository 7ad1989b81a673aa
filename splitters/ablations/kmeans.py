"""Table 5's k-means: hard groups in place of the mixture."""

from dataclasses import dataclass

import numpy as np
from scipy.special import logsumexp
from scipy.stats import norm

from conceptlight.arrays import Array
from splitters.clustering.breaks import jenks_partitions
from splitters.clustering.mixture import VARIANCE_FLOOR, Clusters
from splitters.monoqpm import MonoQPMSplitter


@dataclass(frozen=True, kw_only=True)
class KMeansSplitter(MonoQPMSplitter):
    """MonoQPM with the optimal k-means and no EM. Each image belongs to one group.

    The paper does not say how it chose k. Here it is by the BIC of the normals that the groups define.
    """

    def _cluster(self, points: Array, most: int) -> Clusters:
        partitions = jenks_partitions(points[:, 0], most)
        normals = [_normals(groups) for groups in partitions]
        bic = np.array([_bic(points, *each) for each in normals])
        groups = partitions[bic.argmin()]
        own = np.searchsorted([group.max() for group in groups], points[:, 0])
        weights, means, deviations = normals[bic.argmin()]
        return Clusters(np.eye(len(groups))[own], weights, means, deviations, bic)


def _normals(groups: list[Array]) -> tuple[Array, Array, Array]:
    sizes, means, variances = np.array([(len(group), group.mean(), group.var()) for group in groups]).T
    return sizes / sizes.sum(), means, np.sqrt(variances + VARIANCE_FLOOR)


def _bic(points: Array, weights: Array, means: Array, deviations: Array) -> float:
    log_likelihood = logsumexp(norm.logpdf(points, means, deviations), b=weights, axis=1).sum()
    return (3 * len(means) - 1) * np.log(len(points)) - 2 * log_likelihood
