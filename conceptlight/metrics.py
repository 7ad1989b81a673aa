"""The figures of `metrics.json`, as functions of stored logits."""

from collections.abc import Mapping
from dataclasses import asdict
from functools import partial

from torch import Tensor
from torch.nn.functional import cross_entropy
from torchmetrics.functional.classification import multiclass_accuracy

from conceptlight import conformal

_TOP_K = (2, 5, 10, 20)


def keyed(model: str, metrics: Mapping[str, float]) -> dict[str, float]:
    return {f"{model}/{key}": value for key, value in metrics.items()}


def classification_metrics(logits: Tensor, labels: Tensor) -> dict[str, float]:
    accuracy = partial(multiclass_accuracy, logits.argmax(dim=1), labels, num_classes=logits.shape[1])
    ranks = (logits.argsort(dim=1, descending=True, stable=True) == labels[:, None]).int().argmax(dim=1)
    return {
        "accuracy": accuracy(average="micro").item(),
        # torchmetrics' macro average counts a class with no image as 0, once it is predicted.
        "balanced_accuracy": accuracy(average="none")[labels.unique()].mean().item(),
        "nll": cross_entropy(logits.double(), labels).item(),
        **{f"top{k}_accuracy": (ranks < k).double().mean().item() for k in _TOP_K if k < logits.shape[1]},
    }


def scores_by_name(randomized: bool) -> dict[str, str]:
    """The score behind each prefix in `metrics.json`."""
    return {"thr": "thr", "aps": "aps" if randomized else "aps_plain"}


def prediction_metrics(
    calibration_logits: Tensor,
    calibration_labels: Tensor,
    logits: Tensor,
    labels: Tensor,
    *,
    alpha: float = 0.1,
    seed: int = 0,
    randomized: bool = True,
) -> dict[str, float]:
    """A model as a classifier and as a conformal predictor."""
    metrics = classification_metrics(logits, labels)
    for name, score in scores_by_name(randomized).items():
        result = conformal.evaluate(calibration_logits, calibration_labels, logits, labels, score, alpha, seed)
        metrics |= {f"{name}_{key}": value for key, value in asdict(result).items()}
    return metrics
