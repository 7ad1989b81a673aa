"""From a stored calibration and an image's outputs to its prediction set."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from conceptlight.arrays import Array
from conceptlight.conformal.calibration import Calibration, ClassConditionalCalibration, calibration_of
from conceptlight.conformal.evaluation import true_scores
from conceptlight.conformal.nonconformity import Outputs, Score, chosen
from conceptlight.errors import InputError
from conceptlight.io.images import pixel_key
from conceptlight.serving.model_folder import StoredModel

_LIKELIEST = 5


class Answer(NamedTuple):
    """For one image. The numbers are by label, for the set and at least the five likeliest, the likeliest first."""

    prediction_set: list[int]
    probabilities: dict[int, float]
    p_values: dict[int, float]

    def named(self, names: Sequence[str]) -> dict[str, Any]:
        """The fields that `Prediction` and `Explanation` share."""
        return {
            "prediction_set": [names[label] for label in self.prediction_set],
            "probabilities": {names[label]: value for label, value in self.probabilities.items()},
            "p_values": {names[label]: value for label, value in self.p_values.items()},
        }


class SetRule:
    """A score with its threshold. `temperature` is that of the probabilities."""

    def __init__(
        self,
        calibration: Calibration | ClassConditionalCalibration,
        score: Score,
        alpha: float,
        allow_empty: bool,
        temperature: float,
    ) -> None:
        self._calibration, self._score, self._allow_empty = calibration, score, allow_empty
        self._threshold, self._temperature = calibration.threshold(alpha), temperature

    def answers(self, logits: Tensor, features: Tensor, pixels: Tensor) -> Iterator[Answer]:
        logits = logits.cpu()
        scores = self._score(Outputs(logits, features.cpu()), np.array([noise_of(image) for image in pixels]))
        rankings = logits.argsort(dim=1, descending=True, stable=True).numpy(force=True)
        numbers = (logits.double() / self._temperature).softmax(dim=1).numpy(), self._calibration.p_values(scores)
        for ranking, is_in, *own in zip(rankings, scores <= self._threshold, *numbers, strict=True):
            members = ranking[is_in[ranking]].tolist()
            shown = ranking[is_in[ranking] | (np.arange(len(ranking)) < _LIKELIEST)]
            by_label = (dict(zip(shown.tolist(), each[shown].tolist(), strict=True)) for each in own)
            yield Answer(members if members or self._allow_empty else [int(ranking[0])], *by_label)


class Thresholds:
    """Of one model. The calibration images are scored once for each score."""

    def __init__(self, model: StoredModel) -> None:
        with torch.no_grad():
            self._outputs = Outputs(model.logits(model.calibration_features), model.calibration_features)
        self._tuning, self._offered = model.tuning, model.tuning.tempered(model.scores())
        self._labels = model.calibration_labels.numpy()
        self._scores: dict[str, Array] = {}

    def rule(
        self, score: str | None, alpha: float, class_conditional: bool, allow_empty: bool, clustered: bool = False
    ) -> SetRule:
        """With no `score`, the model's default."""
        calibration = self.calibration(score := score or self._tuning.score, class_conditional, clustered)
        return SetRule(calibration, self._offered[score], alpha, allow_empty, self._tuning.temperature)

    def of(self, score: str, alpha: float, class_conditional: bool, clustered: bool = False) -> float | Array:
        return self.calibration(score, class_conditional, clustered).threshold(alpha)

    def calibration(
        self, score: str, class_conditional: bool, clustered: bool = False
    ) -> Calibration | ClassConditionalCalibration:
        if clustered and class_conditional:
            raise InputError("Thresholds are either clustered or class_conditional. Ask for one of the two.")
        if clustered and self._tuning.clusters is None:
            raise InputError(
                "This model has no clusters of classes. fit finds them with conformal.fitted, on folds as in "
                "folder_qpm.yaml or on validation images. Train again, or ask for class_conditional."
            )
        clusters, n_classes = self._tuning.clusters if clustered else None, self._outputs.logits.shape[1]
        return calibration_of(self.scores(score), self._labels, n_classes, class_conditional, clusters)

    def scores(self, score: str) -> Array:
        """[n], of each calibration image's true class."""
        if score not in self._scores:
            function = chosen(score, self._offered)
            self._scores[score] = true_scores(self._outputs, self._labels, function, np.random.default_rng(0))
        return self._scores[score]


def noise_of(pixels: Tensor) -> float:
    """APS's uniform draw. It follows from the resized image, so asking twice gives one answer, in any language."""
    return int.from_bytes(pixel_key(pixels)[:6]) / 2**48
