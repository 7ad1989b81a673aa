"""Calibrating a model on its calibration images, and measuring it on its test images."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from torch import nn

from conceptlight import inference
from conceptlight.metrics import classification_metrics, keyed
from conceptlight.qpm.concepts import ConceptSplit
from conceptlight.runs.study import HeldOut


@dataclass(frozen=True, eq=False)
class Evaluated:
    """A model's answers on the held-out images, and its figures under their keys in `metrics.json`."""

    logits: HeldOut
    features: HeldOut
    metrics: dict[str, float]


def evaluate_model(
    name: str,
    model: nn.Module,
    batches: Mapping[str, inference.Batches],
    measure: Callable[[HeldOut], dict[str, float]],
    splits: Mapping[str, ConceptSplit] | None = None,
    progress: bool = False,
) -> Evaluated:
    """Every rank calls this, and receives the whole result.

    Args:
        batches: This rank's share of the "calibration" and the "test" images, and of any "shifted" ones.
        measure: Calibrates and measures one model's logits.
        splits: Of a QPM's features. Each is measured too, under its own name.
    """
    answers = {
        split: inference.predict(model, each, f"{split} images" if progress else None)
        for split, each in batches.items()
    }
    calibration, test = answers["calibration"], answers["test"]
    logits = HeldOut(calibration.logits, calibration.labels, test.logits, test.labels)
    features = HeldOut(calibration.features, calibration.labels, test.features, test.labels)
    results = {name: measure(logits)}
    if not test.diversity.isnan().any():
        results[name]["sid5"] = test.diversity.double().mean().item()
    results |= {each: measure(features.through(split.logits)) for each, split in (splits or {}).items()}
    if shifted := answers.get("shifted"):
        accuracy = classification_metrics(shifted.logits, shifted.labels)["accuracy"]
        for metrics in results.values():  # Splitting keeps the top-1.
            metrics["shifted_accuracy"] = accuracy
    return Evaluated(logits, features, {k: v for each in results.items() for k, v in keyed(*each).items()})
