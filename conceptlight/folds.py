"""Folds of the training images, on which a run chooses its settings, and the measure that it chooses by."""

from collections.abc import Sequence

import numpy as np
import scipy  # Its parts load when they are used, so `predict` does not wait for them.
import torch
from torch import Tensor
from torch.nn.functional import normalize, one_hot

N_FOLDS = 4
_MOST_OF_A_CLASS = 1000
_SCALES = np.geomspace(0.25, 32, 29)


def even_sample(labels: Tensor, most: int) -> Tensor:
    """Ascending rows: at most `most`, or one a class. The largest classes are thinned first, evenly."""
    counts = labels.bincount()
    sizes = torch.arange(1, _MOST_OF_A_CLASS + 1)
    size = max(int((counts.minimum(sizes[:, None]).sum(dim=1) <= most).sum()), 1)
    by_class = labels.argsort(stable=True).split(counts.tolist())
    return torch.cat([own[torch.arange(n := min(size, len(own))) * len(own) // max(n, 1)] for own in by_class]).sort()[
        0
    ]


def folds_of(embeddings: Tensor, labels: Tensor, groups: Sequence[str | None] = ()) -> Tensor:
    """Each image's fold [N]. Every fold gets its share of each class, and images that look alike stay together.

    Training photos often come in series of one scene or one specimen. Random folds would reward a model for knowing
    the series, which is no help on new images.

    Args:
        embeddings: [N, D], by which images look alike.
        groups: Such as each image's patient. A group lies in one fold, unless there are too few groups for that.
    """
    folds, points = torch.zeros_like(labels), normalize(embeddings.float(), dim=1).numpy(force=True)
    tree = scipy.cluster.hierarchy
    for label in labels.unique().tolist():
        rows = (labels == label).nonzero()[:, 0]
        order = tree.leaves_list(tree.linkage(points[rows], "ward")) if len(rows) > 2 else np.arange(len(rows))
        folds[rows[order]] = (torch.arange(len(rows)) * N_FOLDS // len(rows) + label) % N_FOLDS
    names = sorted(set(filter(None, groups)))
    if len(names) >= 2 * N_FOLDS:
        fold_of = {name: place % N_FOLDS for place, name in enumerate(names)}
        folds = torch.tensor([fold_of.get(name or "", own) for name, own in zip(groups, folds.tolist(), strict=True)])
    return folds


def scored(logits: Tensor, labels: Tensor) -> tuple[float, float]:
    """The lowest Brier score of held-out logits [N, C] under any temperature, and that temperature.

    The Brier score follows accuracy, but varies less by chance. The targets are softened as in Platt's scaling, so that
    a few folds without a mistake do not make the model certain.
    """
    doubt = 1 / (len(labels) + 2)
    targets = one_hot(labels, logits.shape[1]) * (1 - doubt) + doubt / logits.shape[1]
    spread = logits.std(dim=1).mean().clamp_min(1e-12).item()
    temperatures = (spread / _SCALES).tolist()
    return min(
        (((logits / each).softmax(dim=1) - targets).square().sum(dim=1).mean().item(), each) for each in temperatures
    )
