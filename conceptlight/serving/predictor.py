"""Using a trained model: a label, a prediction set and the concepts behind them."""

import logging
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import islice
from os import PathLike
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from conceptlight.errors import InputError, did_you_mean, first_line, require_at_least
from conceptlight.inference import exactly
from conceptlight.io.pixel_ranges import PixelRanges
from conceptlight.serving import sources
from conceptlight.serving.examples import Examples
from conceptlight.serving.explanation import Explanation, explain
from conceptlight.serving.familiarity import USUAL_RATE, FamiliarityRule
from conceptlight.serving.model_folder import Look, StoredModel, fetch_model, read_model
from conceptlight.serving.prediction_sets import Thresholds
from conceptlight.serving.sources import Source

log = logging.getLogger("conceptlight")


@dataclass(frozen=True)
class Prediction:
    """One image's answer.

    Attributes:
        label: The likeliest class.
        prediction_set: Holds the true class with probability 1 - alpha or more. The likeliest come first.
        concepts: For DOT-CBM, each concept's activation from 0 to 1. For MonoQPM, the terms of the label's logit.
        probabilities: The softmax at the fitted temperature, for the set and at least the five likeliest classes.
        p_values: For the same classes. The set holds those whose p-value is above alpha.
        unfamiliar: Whether the image is unlike the training images, so that nothing else here can be trusted.
        unfamiliar_p_value: The share of calibration images that lie at least as far from the training images.
        unfamiliar_reason: Why `unfamiliar` is None, if it is.
        model_labelled: Those of `concepts` whose names a model gave.
    """

    label: str
    prediction_set: list[str]
    concepts: dict[str, float]
    probabilities: dict[str, float]
    p_values: dict[str, float]
    unfamiliar: bool | None
    unfamiliar_p_value: float | None
    unfamiliar_reason: str | None
    model_labelled: list[str]


def load(
    path: str | PathLike[str],
    *,
    device: str | torch.device = "cpu",
    model: str | None = None,
    calibration: int | None = None,
    trust_code: bool = False,
) -> "Predictor":
    """Open a finished run, or its `model/` folder alone. This needs neither the network nor the data.

    Args:
        path: It may also be `owner/name` or `owner/name@revision` on the Hugging Face Hub, which is then downloaded.
        model: "qpm" for a MonoQPM's unsplit features.
        calibration: 0 for that of `fit`, or a number that `calibrate` gave. By default the latest.
        trust_code: Import a backbone of the user's own, if the model names one.
    """
    folder, usable = fetch_model(Path(path).expanduser()), usable_device(device)
    stored = read_model(folder, trust_code=trust_code, calibration=calibration, by_trace=usable.type == "cpu")
    examples = Examples(folder, stored.class_names, stored.display_names)
    return Predictor(stored if model is None else stored.as_model(model), usable, examples)


class Predictor:
    """What `load` returns."""

    def __init__(self, model: StoredModel, device: torch.device, examples: Examples) -> None:
        self._model, self._device, self._examples = model, device, examples
        self._thresholds = Thresholds(model)
        model.modules().to(device)
        if model.preprocessing.box_crops:
            log.warning("This model was trained and calibrated on images cropped to their object. Crop yours alike.")

    @property
    def class_names(self) -> list[str]:
        return list(self._model.class_names)

    @property
    def display_names(self) -> dict[str, str]:
        """For each class, what `class_names.csv` calls it, or else its own name."""
        return dict(zip(self._model.class_names, self._model.display_names, strict=True))

    @property
    def default_score(self) -> str:
        return self._model.tuning.score

    @property
    def pixel_ranges(self) -> PixelRanges:
        """By which deep images are scaled to 8 bits, for a caller that opens the files itself."""
        return self._model.preprocessing.pixel_ranges

    def predict(self, images: Source | Iterable[Source], alpha: float = 0.1, **options: Any) -> list[Prediction]:
        """All of `stream`, whose options it takes."""
        return list(self.stream(images, alpha, **options))

    def stream(
        self,
        images: Source | Iterable[Source],
        alpha: float = 0.1,
        *,
        score: str | None = None,
        class_conditional: bool = False,
        clustered: bool = False,
        allow_empty: bool = False,
        corrections: Mapping[str, float] | None = None,
        unfamiliar_rate: float = USUAL_RATE,
        batch_size: int = 16,
    ) -> Iterator[Prediction]:
        """Answer for each image, whatever the others are, holding one batch at a time.

        Args:
            images: Paths, PIL images, arrays or tensors: one, a batch, or any iterable of them.
            score: "thr", "aps", "raps", "saps", "aps_plain", or a CHiQPM's "hierarchical". By default `default_score`.
            class_conditional: Promise the coverage for each class, and not only on average.
            clustered: Promise it for each cluster of about equally hard classes, which takes far fewer images.
            allow_empty: Leave an empty set so, instead of adding the label.
            corrections: DOT-CBM concepts, each with the value from 0 to 1 that replaces its activation in every image.
                The calibration knows nothing of them, so corrected sets carry no guarantee.
            unfamiliar_rate: The share of images like the calibration images that may be called unfamiliar.
        """
        require_at_least(1, {"batch_size": batch_size})
        rule = self._thresholds.rule(score, alpha, class_conditional, allow_empty, clustered)
        familiarity = FamiliarityRule(self._model.calibration_distances, unfamiliar_rate)
        corrected, remaining = self._checked(corrections or {}), sources.each_of(images)

        def answers() -> Iterator[Prediction]:
            names, resized = self._model.class_names, self._model.preprocessing
            while batch := [resized(sources.opened(each, self.pixel_ranges)) for each in islice(remaining, batch_size)]:
                look, logits = self._run(pixels := torch.stack(batch), corrected)
                found = rule.answers(logits, look.features, pixels), familiarity.of(look.distances, len(batch))
                for own, top, answer, known in zip(
                    look.features.cpu(), logits.argmax(dim=1).tolist(), *found, strict=True
                ):
                    concepts, fields = self._model.named_concepts(own, top), answer.named(names) | known._asdict()
                    labelled = self._model.model_labelled(top)
                    yield Prediction(label=names[top], concepts=concepts, model_labelled=labelled, **fields)

        return answers()  # Not a generator itself, so that a bad option is told at once.

    def explain(
        self,
        image: Source,
        alpha: float = 0.1,
        *,
        versus: str | None = None,
        score: str | None = None,
        class_conditional: bool = False,
        clustered: bool = False,
        corrections: Mapping[str, float] | None = None,
        unfamiliar_rate: float = USUAL_RATE,
    ) -> Explanation:
        """Why one image gets its label, and why not `versus`, by default the runner-up. The rest is as in `stream`."""
        namings = self._model.display_names, self._model.class_names
        labels = {name: label for names in namings for label, name in enumerate(names)}
        if versus is not None and versus not in labels:
            raise InputError(f"versus: there is no class {versus!r}.{did_you_mean(versus, labels)}")
        rule = self._thresholds.rule(score, alpha, class_conditional, allow_empty=False, clustered=clustered)
        familiarity = FamiliarityRule(self._model.calibration_distances, unfamiliar_rate)
        corrected, picture = self._checked(corrections or {}), sources.opened(image, self.pixel_ranges)
        pixels = self._model.preprocessing(picture)[None]
        look, logits = self._run(pixels, corrected)
        before = int(self._run(pixels, {})[1].argmax()) if corrected else None
        with exactly(self._device):
            return explain(
                self._model,
                self._examples,
                picture,
                (look.features[0], look.maps[0], logits[0]),
                answer=next(rule.answers(logits, look.features, pixels)),
                familiarity=familiarity.of(look.distances, 1)[0],
                versus=None if versus is None else labels[versus],
                corrected=set(corrected),
                label_before=before,
            )

    def _run(self, pixels: Tensor, corrected: Mapping[int, float]) -> tuple[Look, Tensor]:
        with exactly(self._device):
            look = self._model.look(pixels.to(self._device))
            look.features[:, list(corrected)] = look.features.new_tensor(list(corrected.values()))
            return look, self._model.logits(look.features)

    def _checked(self, corrections: Mapping[str, float]) -> dict[int, float]:
        names = self._model.correctable()
        if corrections and not names:
            raise InputError("Only a DOT-CBM has named concepts to correct. Leave the corrections out.")
        tags = [each.wording.tag for each in self._model.concept_list()] if corrections else []
        numbers = {name: number for own in (tags, names) for number, name in enumerate(own)}
        for name, value in corrections.items():
            if name not in numbers:
                raise InputError(f"There is no concept {name!r} to correct.{did_you_mean(name, names)}")
            if not 0 <= value <= 1:
                raise InputError(f"The correction of {name!r} must be from 0 to 1, not {value}.")
        return {numbers[name]: float(value) for name, value in corrections.items()}


def usable_device(device: str | torch.device) -> torch.device:
    try:
        torch.zeros(1, device=device).cpu()
    except (RuntimeError, AssertionError, ImportError, TypeError) as error:
        raise InputError(f"device {str(device)!r} cannot be used here ({first_line(error):.100}). Try cpu.") from error
    return torch.device(device)
