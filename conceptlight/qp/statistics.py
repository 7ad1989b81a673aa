"""Affinity and bias, from running sums over the training images."""

import numpy as np
import torch

from conceptlight.arrays import Array, ArrayOrTensor, checked_labels, to_numpy
from conceptlight.errors import InputError
from conceptlight.qp.bias import locality_bias


class FeatureStatistics:
    """Accumulates batches of feature maps in float64. Its memory does not grow with the number of images."""

    def __init__(self, n_features: int, n_classes: int) -> None:
        self._class_counts = np.zeros(n_classes)
        self._class_sums = np.zeros((n_classes, n_features))
        self._squares = np.zeros(n_features)
        self._weighted_peaks = np.zeros(n_features)
        self._weighted_border_peaks = np.zeros(n_features)

    def update(self, maps: ArrayOrTensor, labels: ArrayOrTensor) -> None:
        """Add maps [B, F, H, W] with their labels [B]."""
        n_classes, n_features = self._class_sums.shape
        maps = torch.as_tensor(maps).float()
        if maps.ndim != 4 or maps.shape[1] != n_features:
            raise InputError(f"maps must have shape [any, {n_features}, any, any], not {list(maps.shape)}.")
        labels = checked_labels("labels", labels, len(maps), n_classes)
        on_border = torch.ones(maps.shape[2:], dtype=torch.bool, device=maps.device)
        on_border[1:-1, 1:-1] = False
        maps = maps.flatten(2)

        features = to_numpy(maps.mean(dim=2), np.float64)
        np.add.at(self._class_counts, labels, 1)
        np.add.at(self._class_sums, labels, features)
        self._squares += (features**2).sum(axis=0)

        magnitudes = to_numpy(maps.abs().mean(dim=2), np.float64)
        shares = _ratio(magnitudes, magnitudes.sum(axis=1, keepdims=True))
        self._weighted_peaks += (shares * to_numpy(maps.softmax(dim=2).amax(dim=2))).sum(axis=0)
        self._weighted_border_peaks += (shares * to_numpy(on_border.flatten()[maps.argmax(dim=2)])).sum(axis=0)

    def merge(self, other: "FeatureStatistics") -> None:
        """Add the images that `other` has seen."""
        for name, total in vars(self).items():
            total += getattr(other, name)

    def mean(self) -> Array:
        """[F], of the features, which are the maps' spatial means."""
        if not self._class_counts.any():
            raise InputError("The statistics hold no image yet: call update(maps, labels) first.")
        return self._class_sums.sum(axis=0) / self._class_counts.sum()

    def std(self) -> Array:
        """[F], exactly 0 for a constant feature."""
        mean = self.mean()
        mean_square = self._squares / self._class_counts.sum()
        variance = mean_square - mean**2
        return np.sqrt(np.where(variance > 1e-12 * mean_square, variance, 0))  # Less than that is rounding.

    def affinity(self) -> Array:
        """[F, C]: the correlation of feature and class, scaled to a largest magnitude of 1. 0 where it is undefined."""
        mean, n_images = self.mean(), self._class_counts.sum()
        frequency = self._class_counts / n_images
        covariance = self._class_sums.T / n_images - np.outer(mean, frequency)
        correlation = _ratio(covariance, np.outer(self.std(), np.sqrt(frequency * (1 - frequency))))
        return _ratio(correlation, np.abs(correlation).max())

    def bias(self) -> Array:
        """[F]: high for features that are strong, peak sharply, and do so away from the border."""
        return locality_bias(self._weighted_peaks, self._weighted_border_peaks)


def _ratio(numerator: Array, denominator: Array) -> Array:
    return np.divide(numerator, denominator, out=np.zeros_like(numerator), where=denominator != 0)
