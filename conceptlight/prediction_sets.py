"""From a stored calibration and an image's logits to its prediction set."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from conceptlight import conformal
from conceptlight.arrays import Array
from conceptlight.conformal.calibration import calibration_of
from conceptlight.conformal.evaluation import true_scores
from conceptlight.images import pixel_key
from conceptlight.model_folder import StoredModel


@dataclass(frozen=True, eq=False)
class SetRule:
    """`threshold` is one number, or [C]."""

    score: str
    threshold: float | Array
    allow_empty: bool

    def sets(self, logits: Tensor, pixels: Tensor) -> list[list[int]]:
        """The labels in each image's set, the likeliest first."""
        is_in = conformal.scores(logits, self.score, np.array([noise_of(image) for image in pixels])) <= self.threshold
        rankings = logits.argsort(dim=1, descending=True, stable=True).numpy(force=True)
        sets = [ranking[own[ranking]].tolist() for ranking, own in zip(rankings, is_in, strict=True)]
        return [own if own or self.allow_empty else [int(top)] for own, top in zip(sets, rankings[:, 0], strict=True)]


class Thresholds:
    """Of one model. The calibration images are scored once for each score."""

    def __init__(self, model: StoredModel) -> None:
        with torch.no_grad():
            self._logits = model.logits(model.calibration_features).numpy()
        self._labels = model.calibration_labels.numpy()
        self._scores: dict[str, Array] = {}

    def of(self, score: str, alpha: float, class_conditional: bool) -> float | Array:
        if score not in self._scores:
            self._scores[score] = true_scores(self._logits, self._labels, score, np.random.default_rng(0))
        n_classes = self._logits.shape[1]
        return calibration_of(self._scores[score], self._labels, n_classes, class_conditional).threshold(alpha)


def noise_of(pixels: Tensor) -> float:
    """APS's uniform draw. It follows from the resized image, so asking twice gives one answer, in any language."""
    return int.from_bytes(pixel_key(pixels)[:6]) / 2**48
