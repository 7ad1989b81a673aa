"""The figures of `metrics.json`, as functions of stored logits and concepts."""

from collections.abc import Callable, Mapping
from dataclasses import asdict
from functools import partial

import numpy as np
from torch import Tensor
from torch.nn.functional import cross_entropy
from torchmetrics.functional.classification import multiclass_accuracy

from conceptlight import conformal
from conceptlight.arrays import Array
from conceptlight.qpm.concepts import ConceptSplit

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


def concept_metrics(
    split: ConceptSplit, class_similarity: Array | None = None, origins: Array | None = None
) -> dict[str, float]:
    """How finely the features are split and, where the data has ground truth, how well.

    Args:
        class_similarity: [C, C] ground-truth similarity.
        origins: [C], the dataset or family that each class comes from.
    """
    n_features = len(split.inactive_value)
    # Concepts of one feature that have the same classes act as one (appendix B).
    distinct = np.unique(np.vstack([split.concept_feature, split.concept_assignment]), axis=1)
    metrics = {
        "concepts_per_feature": len(split.concept_feature) / n_features,
        "effective_concepts_per_feature": distinct.shape[1] / n_features,
    }
    if class_similarity is not None:
        similarity = concept_classes_similarity(split, lambda _, own: class_similarity[np.ix_(own, own)])
        if similarity is not None:
            metrics["gt_concept_similarity"] = similarity
    if origins is not None:
        mixed = [len(set(origins[classes])) > 1 for classes in split.concept_assignment.T]
        metrics["mixed_origin_features"] = len(set(split.concept_feature[mixed]))
    return metrics


def concept_classes_similarity(split: ConceptSplit, similarity: Callable[[int, Array], Array]) -> float | None:
    """Equation 19: the mean similarity of two classes that share a concept. None if no concept has two classes.

    Args:
        similarity: For a feature and n of its classes, the matrix [n, n]. It is NaN where it is not known.
    """
    means = []
    for feature, owners in zip(split.concept_feature, split.concept_assignment.T, strict=True):
        pairs = similarity(feature, np.flatnonzero(owners))[np.triu_indices(owners.sum(), k=1)]
        if not np.isnan(pairs).all():
            means.append(np.nanmean(pairs))
    return float(np.mean(means)) if means else None
