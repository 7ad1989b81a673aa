"""From the calibration images' scores to thresholds, prediction sets and p-values."""

import math
import warnings
from fractions import Fraction

import numpy as np

from conceptlight.arrays import Array, ArrayOrTensor, checked, to_numpy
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
        position = math.ceil((n + 1) * (1 - _as_typed(alpha)))
        if position > n:
            message = (
                f"alpha {alpha} needs at least {images_needed(alpha)} calibration images and there are {n}, "
                "so every prediction set holds every class."
            )
            warnings.warn(message, TooFewImagesWarning, stacklevel=2)
            return math.inf
        return float(self._sorted[position - 1])

    def sets(self, scores: ArrayOrTensor, alpha: float = 0.1) -> Array:
        """Equation 2: for scores [N, C], whether each class is in each image's set. A set may be empty."""
        return to_numpy(scores, np.float64) <= self.threshold(alpha)

    def p_values(self, scores: ArrayOrTensor) -> Array:
        """Equation 4, for scores of any shape."""
        n = len(self._sorted)
        at_least_as_high = n - np.searchsorted(self._sorted, to_numpy(scores, np.float64), side="left")
        return (at_least_as_high + 1) / (n + 1)
