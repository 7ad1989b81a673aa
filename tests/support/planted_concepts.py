"""A splitter's inputs whose true concepts are known."""

import numpy as np


def planted(groups, n_per_class=30, seed=0):
    """Feature 0 serves every class, and its codes cluster by `groups`. Each class also has a feature of its own."""
    rng = np.random.default_rng(seed)
    n_classes, widths = len(groups), [10, 20, 40]
    labels = np.repeat(range(n_classes), n_per_class)
    centres = rng.random((max(groups) + 1, sum(widths)))
    codes = centres[np.array(groups)[labels]] + 0.05 * rng.normal(size=(len(labels), sum(widths)))
    assignment = np.hstack([np.ones((n_classes, 1)), np.eye(n_classes)]).astype(bool)
    features = assignment[labels] + 0.05 * rng.normal(size=(len(labels), n_classes + 1))
    return {"codes": codes, "layer_widths": widths, "labels": labels, "features": features, "assignment": assignment}


def concepts_of_first_feature(split):
    return {tuple(np.flatnonzero(classes)) for classes in split.concept_assignment.T[split.concept_feature == 0]}
