"""The bias of QPM's program as its authors define it, written out with loops and scikit-learn."""

import numpy as np
from scipy.special import softmax
from sklearn.cluster import MeanShift


def largest_cluster(values):
    labels = MeanShift().fit_predict(values[:, None])
    return values[labels == np.bincount(labels).argmax()]


def tidy(values):
    cluster, kept = largest_cluster(values), values.copy()
    for number, value in enumerate(values):
        if value < cluster.min():
            kept[number] = np.sign(value) * abs(cluster.min())
        elif value > cluster.max():
            kept[number] = np.sign(value) * abs(cluster.max())
    kept -= kept.mean()
    return kept / np.abs(kept).max() * 0.1**0.5


def authors_bias(maps):
    """Of maps [N, F, H, W]. Theirs are never negative; for others, we take the shares from magnitudes."""
    n_images, n_features, height, width = maps.shape
    locality, inwardness = np.zeros((2, n_features))
    for image in np.asarray(maps, np.float64):
        for feature, own in enumerate(image):
            share = np.abs(own).sum() / np.abs(image).sum()
            row, column = np.unravel_index(own.argmax(), own.shape)
            locality[feature] += share * softmax(own).max() / n_images
            inwardness[feature] -= share * (row in (0, height - 1) or column in (0, width - 1))
    locality, inwardness = tidy(locality), tidy(inwardness)
    locality[inwardness < 0] = locality.min()
    return tidy(locality)
