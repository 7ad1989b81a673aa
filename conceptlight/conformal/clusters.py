"""Clusters of classes that are about equally hard, for clustered conformal prediction (Ding et al., 2023)."""

import numpy as np
import scipy  # Its parts load when they are used, so `predict` does not wait for them.

from conceptlight.arrays import Array

UNPLACED = -1

_QUANTILES = (0.5, 0.6, 0.7, 0.8, 0.9)
_LEAST_IMAGES = 5  # Of a class, to place it.
_USUAL_SIZE, _LEAST_SIZE = 80, 65  # Calibration images of a cluster. Alpha 0.02 needs 49, and their number varies.
_MOST_CLUSTERS = 20


def cluster_classes(true_scores: Array, labels: Array, to_calibrate: Array) -> list[int]:
    """Each class's cluster, by k-means on the quantiles of its scores. Cluster 0 is the easiest.

    Args:
        true_scores: [N], of images that do not calibrate.
        to_calibrate: [C], how many calibration images each class can expect. Every cluster gets enough of them.
    """
    from sklearn.cluster import KMeans  # It is slow to import.

    counts, clusters = np.bincount(labels, minlength=len(to_calibrate)), np.full(len(to_calibrate), UNPLACED)
    placed = np.flatnonzero(counts >= _LEAST_IMAGES)
    if len(placed) < 2:
        return clusters.tolist()
    ranks = scipy.stats.rankdata(true_scores) / len(labels)  # One wild score would otherwise make a cluster of its own.
    points, weights = np.array([np.quantile(ranks[labels == each], _QUANTILES) for each in placed]), counts[placed]
    most = min(int(to_calibrate[placed].sum() // _USUAL_SIZE), len(np.unique(points, axis=0)), _MOST_CLUSTERS)
    for n_clusters in range(most, 1, -1):
        found = KMeans(n_clusters, n_init=4, random_state=0).fit(points, sample_weight=np.sqrt(weights))
        if np.bincount(found.labels_, to_calibrate[placed], n_clusters).min() >= _LEAST_SIZE:
            clusters[placed] = found.cluster_centers_.sum(axis=1).argsort().argsort()[found.labels_]
            break
    return clusters.tolist()
