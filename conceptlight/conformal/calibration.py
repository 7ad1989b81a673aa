"""From the calibration images' scores to thresholds, prediction sets and p-values."""

import math
import warnings
from collections.abc import Sequence
from fractions import Fraction

import numpy as np

from conceptlight.arrays import Array, ArrayOrTensor, checked, checked_labels, to_numpy
from conceptlight.errors import InputError, require_share


class TooFewImagesWarning(UserWarning):
    """The calibration set cannot support the alpha asked for, so every set holds every class."""


def _as_typed(alpha: float) -> Fraction:
    """The decimal that the user typed. In floats, 150 x (1 - 0.18) is just above 123 and would round up to 124."""
    require_share({"alpha": alpha})
    return Fraction(str(to_numpy(alpha)))  # type: ignore[arg-type]


def images_needed(alpha: float) -> int:
    """The smallest calibration set that gives a finite threshold."""
    return math.ceil(1 / _as_typed(alpha)) - 1


class Calibration:
    """A split conformal predictor.

    Args:
        true_scores: [n], the score of each calibration image's true class.
    """

    def __init__(self, true_scores: ArrayOrTensor) -> None:
        self._sorted = np.sort(checked("true_scores", true_scores, (None,), np.float64))
        if not len(self._sorted):
            raise InputError("There is no calibration image. Hold some labelled images out of training.")

    def threshold(self, alpha: float = 0.1) -> float:
        """The ceil((n + 1)(1 - alpha))-th smallest score, or infinity, with a warning, if there are not so many."""
        n = len(self._sorted)
        if n < images_needed(alpha):
            message = (
                f"alpha {alpha} needs at least {images_needed(alpha)} calibration images and there are {n}, "
                "so every prediction set holds every class."
            )
            warnings.warn(message, TooFewImagesWarning, stacklevel=2)
        return _quantile(self._sorted, alpha)

    def sets(self, scores: ArrayOrTensor, alpha: float = 0.1) -> Array:
        """Equation 2: for scores [N, C], whether each class is in each image's set. A set may be empty."""
        return to_numpy(scores, np.float64) <= self.threshold(alpha)

    def p_values(self, scores: ArrayOrTensor) -> Array:
        """Equation 4, for scores of any shape."""
        return _p_values(self._sorted, to_numpy(scores, np.float64))


class ClassConditionalCalibration:
    """A threshold for each class, from that class's images alone, so that each class is covered as promised.

    Args:
        true_scores: [n], the score of each calibration image's true class.
        labels: [n].
    """

    _unit = "class"

    def __init__(self, true_scores: ArrayOrTensor, labels: ArrayOrTensor, n_classes: int) -> None:
        values = checked("true_scores", true_scores, (None,), np.float64)
        classes = checked_labels("labels", labels, len(values), n_classes)
        ends = np.cumsum(np.bincount(classes, minlength=n_classes))
        self._sorted = np.split(values[np.lexsort((values, classes))], ends[:-1])

    def threshold(self, alpha: float = 0.1) -> Array:
        """[C]. It is infinite, with a warning, for a class with too few images."""
        needed = images_needed(alpha)
        if short := [len(own) for own in self._sorted if len(own) < needed]:
            message = (
                f"alpha {alpha} needs at least {needed} calibration images of each {self._unit}. {len(short)} of "
                f"{len(self._sorted)} classes have fewer, down to {min(short)}, so they are in every prediction set."
            )
            warnings.warn(message, TooFewImagesWarning, stacklevel=2)
        return np.array([_quantile(own, alpha) for own in self._sorted])

    def sets(self, scores: ArrayOrTensor, alpha: float = 0.1) -> Array:
        """bool [N, C] for scores [N, C]."""
        return checked("scores", scores, (None, len(self._sorted)), np.float64) <= self.threshold(alpha)

    def p_values(self, scores: ArrayOrTensor) -> Array:
        """[N, C] for scores [N, C]."""
        columns = checked("scores", scores, (None, len(self._sorted)), np.float64).T
        return np.stack([_p_values(own, column) for own, column in zip(self._sorted, columns, strict=True)], axis=1)


class ClusteredCalibration(ClassConditionalCalibration):
    """A threshold for each cluster of classes, from the images of all of them (Ding et al., 2023).

    Each cluster is covered as promised, and a class about so if it is as hard as the others in its cluster.

    Args:
        clusters: [C], found on other images. A class of cluster -1 takes the threshold of all images.
    """

    _unit = "cluster"

    def __init__(self, true_scores: ArrayOrTensor, labels: ArrayOrTensor, clusters: Sequence[int]) -> None:
        values = checked("true_scores", true_scores, (None,), np.float64)
        of_images = np.asarray(clusters)[checked_labels("labels", labels, len(values), len(clusters))]
        pooled = {each: np.sort(values if each < 0 else values[of_images == each]) for each in set(clusters)}
        self._sorted = [pooled[each] for each in clusters]


def calibration_of(
    true_scores: Array, labels: Array, n_classes: int, class_conditional: bool, clusters: Sequence[int] | None = None
) -> Calibration | ClassConditionalCalibration:
    if clusters is not None:
        return ClusteredCalibration(true_scores, labels, clusters)
    if class_conditional:
        return ClassConditionalCalibration(true_scores, labels, n_classes)
    return Calibration(true_scores)


def _quantile(ascending: Array, alpha: float) -> float:
    position = math.ceil((len(ascending) + 1) * (1 - _as_typed(alpha)))
    return float(ascending[position - 1]) if position <= len(ascending) else math.inf


def _p_values(ascending: Array, scores: Array) -> Array:
    at_least_as_high = len(ascending) - np.searchsorted(ascending, scores, side="left")
    return (at_least_as_high + 1) / (len(ascending) + 1)
