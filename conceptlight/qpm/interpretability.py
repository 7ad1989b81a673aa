"""QPM's four measures of how readable a model is (Norrenbrock et al., 2025). Each is best at 1."""

import warnings
from statistics import NormalDist

import numpy as np
from torch import Tensor

from conceptlight.arrays import Array, row_cosines

_MAPS = 5
_PAIRS = 25


def spatial_diversity(maps: Tensor, weights: Tensor) -> Tensor:
    """SID@5 [B]: how far the five most weighted maps lie on different places. With fewer weights, it takes those.

    Args:
        maps: [B, F, H, W].
        weights: [B, F], the predicted class's.
    """
    count = min(_MAPS, int(weights.count_nonzero(dim=1).min()))
    chosen = maps.flatten(2).take_along_dim(weights.topk(count, dim=1).indices[:, :, None], dim=1)
    scaled = chosen / chosen.abs().mean(dim=2, keepdim=True).clamp_min(1e-12)
    return scaled.softmax(dim=2).amax(dim=1).sum(dim=1) / count


def class_independence(features: Array, labels: Array) -> float:
    """1 less the mean share of a feature's activation [N, K], above its minimum, that falls on its strongest class."""
    by_class = np.zeros((labels.max() + 1, features.shape[1]))
    np.add.at(by_class, labels, features - features.min(axis=0))
    return float(1 - np.mean(by_class.max(axis=0) / np.maximum(by_class.sum(axis=0), 1e-12)))


def contrastiveness(features: Array) -> float:
    """1 less the mean overlap of the two normals that are fitted to each feature [N, K]."""
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.mixture import GaussianMixture

    def overlap(values: Array) -> float:
        if not np.ptp(values):
            return 1
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)
            mixture = GaussianMixture(2, covariance_type="spherical", random_state=0).fit(values[:, None])
        first, second = map(NormalDist, mixture.means_[:, 0], np.sqrt(mixture.covariances_))
        return first.overlap(second)

    return float(1 - np.mean([overlap(values) for values in features.T.astype(np.float64)]))


def structural_grounding(class_weights: Array, attributes: Array) -> float:
    """Over the 25 pairs of classes most alike in `attributes` [C, A], the cosines of their weights over those."""
    pairs = np.triu_indices(len(attributes), k=1)
    truth, learnt = row_cosines(attributes)[pairs], row_cosines(class_weights.astype(np.float64))[pairs]
    closest = np.argsort(-truth, kind="stable")[:_PAIRS]
    return float(learnt[closest].sum() / max(truth[closest].sum(), 1e-12))
