"""The figures of `metrics.json`, as functions of stored logits and concepts."""

from functools import partial

import numpy as np
from torch import Tensor
from torch.nn.functional import cross_entropy
from torchmetrics.functional.classification import multiclass_accuracy

from conceptlight.arrays import Array
from conceptlight.concepts import ConceptSplit

_TOP_K = (2, 5, 10, 20)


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
        similarity = concept_classes_similarity(split.concept_assignment, class_similarity)
        if similarity is not None:
            metrics["gt_concept_similarity"] = similarity
    if origins is not None:
        mixed = [len(set(origins[classes])) > 1 for classes in split.concept_assignment.T]
        metrics["mixed_origin_features"] = len(set(split.concept_feature[mixed]))
    return metrics


def concept_classes_similarity(concept_assignment: Array, class_similarity: Array) -> float | None:
    """Equation 19: the mean similarity of two classes that share a concept. None if no concept has two classes."""
    means = [
        class_similarity[np.ix_(classes, classes)][np.triu_indices(classes.sum(), k=1)].mean()
        for classes in concept_assignment.T
        if classes.sum() >= 2
    ]
    return float(np.mean(means)) if means else None
