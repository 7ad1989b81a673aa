"""The figures of `metrics.json` that describe a QPM's concepts."""

from collections.abc import Callable

import numpy as np

from conceptlight.arrays import Array
from conceptlight.qpm.concepts import ConceptSplit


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
