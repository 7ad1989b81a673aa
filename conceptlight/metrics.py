"""The figures of `metrics.json`, as functions of stored logits."""

from collections.abc import Mapping
from functools import partial

from torch import Tensor
from torch.nn.functional import cross_entropy

from conceptlight.conformal.tuning import ALPHAS

_TOP_K = (2, 5, 10, 20)


def keyed(model: str, metrics: Mapping[str, float]) -> dict[str, float]:
    return {f"{model}/{key}": value for key, value in metrics.items()}


def classification_metrics(logits: Tensor, labels: Tensor) -> dict[str, float]:
    from torchmetrics.functional.classification import multiclass_accuracy  # Here, so that `predict` need not wait.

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


def key_at(name: str, alpha: float) -> str:
    """
    >>> key_at("set_size", 0.05)
    'set_size_95'
    """
    return f"{name}_{100 * (1 - alpha):.0f}"


def alphas_to_show(metrics: Mapping[str, float], model: str) -> list[float]:
    """Those that a run has figures for. The first is where sets begin to matter: the top class alone falls short.

    >>> alphas_to_show({"qpm/accuracy": 0.94} | {f"qpm/set_size_{each}": 1 for each in (90, 95, 98)}, "qpm")
    [0.05, 0.02, 0.1]
    """
    present = [alpha for alpha in ALPHAS if key_at(f"{model}/set_size", alpha) in metrics]
    matter = [alpha for alpha in present if metrics.get(f"{model}/accuracy", 0) < 1 - alpha]
    return matter + [alpha for alpha in reversed(present) if alpha not in matter]
