"""CHiQPM's hierarchy, written out plainly for one image."""

import numpy as np
from scipy.special import softmax


def plain_path(concepts, activations, label):
    """`concepts` has each one's feature and classes. A step is the class's concepts of one feature."""
    steps = {}
    for concept, (feature, classes) in enumerate(concepts):
        if label in classes:
            steps[feature] = (*steps.get(feature, ()), concept)
    valued = [(-max(activations[concept] for concept in own), feature, own) for feature, own in steps.items()]
    return [own for value, _, own in sorted(valued) if value < 0]


def plain_branches(concepts, activations, logits):
    """For each class, its path up to the first step that is not the top class's. The top class is a branch alone."""
    paths, top = [plain_path(concepts, activations, label) for label in range(len(logits))], int(np.argmax(logits))

    def branch(path):
        depth = next((d for d, step in enumerate(path) if paths[top][d : d + 1] != [step]), len(path))
        return tuple(path[: depth + 1])

    return ["top" if label == top else branch(path) for label, path in enumerate(paths)]


def plain_hierarchical(concepts, activations, logits):
    branches, p = plain_branches(concepts, activations, logits), softmax(np.asarray(logits, np.float64))
    return [-np.mean([own for own, other in zip(p, branches, strict=True) if other == each]) for each in branches]
