"""Calibrating a model on its calibration images, and measuring it on its test images."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from torch import nn

from conceptlight import inference
from conceptlight.conformal.measures import Measures
from conceptlight.conformal.nonconformity import LOGIT_SCORES, Score
from conceptlight.conformal.tuning import Tuning
from conceptlight.metrics import classification_metrics, keyed
from conceptlight.qpm.concepts import ConceptSplit
from conceptlight.qpm.model import QPM
from conceptlight.qpm.sets import scores_of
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
    measures: Measures,
    splits: Mapping[str, ConceptSplit] | None = None,
    progress: bool = False,
    tunings: Mapping[str, Tuning] | None = None,
) -> Evaluated:
    """Every rank calls this, and receives the whole result.

    Args:
        batches: This rank's share of the "calibration" and the "test" images, and of any "shifted" ones.
        splits: Of a QPM's features. Each is measured too, under its own name.
        tunings: By name, for the models that have another than that of `measures`.
    """
    answers = {
        split: inference.predict(model, each, f"{split} images" if progress else None)
        for split, each in batches.items()
    }
    calibration, test = answers["calibration"], answers["test"]
    logits = HeldOut(calibration.logits, calibration.labels, test.logits, test.labels)
    features = HeldOut(calibration.features, calibration.labels, test.features, test.labels)
    results = {}
    for each, split in {name: None, **(splits or {})}.items():
        tuning = (tunings or {}).get(each, measures.tuning)
        offered = scores_of_model(model, split)
        own = replace(measures, tuning=tuning.within(offered), offered=offered, features=features)
        results[each] = own.metrics(features.through(split.logits) if split else logits)
    if not test.diversity.isnan().any():
        results[name]["sid5"] = test.diversity.double().mean().item()
    if shifted := answers.get("shifted"):
        accuracy = classification_metrics(shifted.logits, shifted.labels)["accuracy"]
        for metrics in results.values():  # Splitting keeps the top-1.
            metrics["shifted_accuracy"] = accuracy
    return Evaluated(logits, features, {k: v for each in results.items() for k, v in keyed(*each).items()})


def scores_of_model(model: nn.Module, split: ConceptSplit | None = None) -> Mapping[str, Score]:
    if not isinstance(model, QPM):
        return LOGIT_SCORES
    return scores_of(split or ConceptSplit.unsplit(model.assignment), model.is_rectified)
