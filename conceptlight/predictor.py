"""Using a trained model: a label, a prediction set and the concepts behind them."""

import logging
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import islice
from os import PathLike
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from conceptlight import conformal
from conceptlight.errors import InputError, did_you_mean
from conceptlight.images import open_image, pixel_key, upright_rgb
from conceptlight.inference import exactly
from conceptlight.model_folder import StoredModel, read_model

log = logging.getLogger("conceptlight")

_IMAGES_AT_ONCE = 16

Source = str | PathLike[str] | Image.Image


@dataclass(frozen=True)
class Prediction:
    """One image's answer.

    Attributes:
        label: The likeliest class.
        prediction_set: Holds the true class with probability 1 - alpha or more. The likeliest come first.
        concepts: For DOT-CBM, each concept's activation from 0 to 1. For MonoQPM, the terms of the label's logit.
    """

    label: str
    prediction_set: list[str]
    concepts: dict[str, float]


def load(path: str | PathLike[str], *, trust_code: bool = False) -> "Predictor":
    """Open a finished run, or its `model/` folder alone. This needs neither the network nor the data."""
    path = Path(path).expanduser()
    for folder in (path, path / "model"):
        if (folder / "model.json").is_file():
            return Predictor(read_model(folder, trust_code=trust_code))
    raise InputError(f"There is no finished model in {path}. Give a run folder that `fit` has ended, or its model/.")


class Predictor:
    """What `load` returns."""

    def __init__(self, model: StoredModel) -> None:
        self._model = model
        labels = model.calibration_labels.numpy()
        with torch.no_grad():
            logits = model.logits(model.calibration_features)
        scores = conformal.scores(logits, "aps", np.random.default_rng(0).random(len(labels)))
        self._calibration = conformal.Calibration(scores[np.arange(len(labels)), labels])
        if model.preprocessing.box_crops:
            log.warning("This model was trained and calibrated on images cropped to their object. Crop yours alike.")

    def predict(
        self, images: Source | Iterable[Source], alpha: float = 0.1, *, corrections: Mapping[str, float] | None = None
    ) -> list[Prediction]:
        """Answer for each image, whatever the others are. The sets are APS's, and always hold the label.

        Args:
            images: Paths or PIL images.
            corrections: DOT-CBM concepts, each with the value from 0 to 1 that replaces its activation in every image.
                The calibration knows nothing of them, so corrected sets carry no guarantee.
        """
        threshold, corrected = self._calibration.threshold(alpha), self._checked(corrections or {})
        remaining = iter([images] if isinstance(images, str | PathLike | Image.Image) else images)
        predictions = []
        while batch := list(islice(remaining, _IMAGES_AT_ONCE)):
            pixels = torch.stack([self._model.preprocessing(_opened(image)) for image in batch])
            with exactly(pixels.device):
                features = self._model.features(pixels)
                features[:, list(corrected)] = features.new_tensor(list(corrected.values()))
                logits = self._model.logits(features)
            in_set = conformal.scores(logits, "aps", np.array([_noise(image) for image in pixels])) <= threshold
            for own, ranking, chosen in zip(
                features, logits.argsort(descending=True, stable=True), in_set, strict=True
            ):
                top, *others = ranking.tolist()
                names = [self._model.class_names[label] for label in (top, *filter(chosen.__getitem__, others))]
                predictions.append(Prediction(names[0], names, self._model.named_concepts(own, top)))
        return predictions

    def _checked(self, corrections: Mapping[str, float]) -> dict[int, float]:
        names = self._model.correctable()
        if corrections and not names:
            raise InputError("Only a DOT-CBM has named concepts to correct. Leave corrections out.")
        for name, value in corrections.items():
            if name not in names:
                raise InputError(f"corrections: there is no concept {name!r}.{did_you_mean(name, names)}")
            if not 0 <= value <= 1:
                raise InputError(f"corrections: {name!r} must be from 0 to 1, not {value}.")
        return {names.index(name): float(value) for name, value in corrections.items()}


def _opened(image: Source) -> Image.Image:
    if not isinstance(image, str | PathLike | Image.Image):
        raise InputError(f"images must be paths or PIL images, not {type(image).__name__}.")
    return upright_rgb(image) if isinstance(image, Image.Image) else open_image(Path(image))


def _noise(pixels: Tensor) -> float:
    """APS's uniform draw. It follows from the image, so asking twice gives one answer."""
    return np.random.default_rng(int.from_bytes(pixel_key(pixels))).random()
