"""How far each training image's label, and the image itself, is in doubt, judged by the other training images.

The trained model cannot tell, since it has learnt each label, right or wrong.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from conceptlight.models.discriminant import ClassScatter

MOST_IMAGES = 50_000
SHRINKAGE = 0.5

_FOLDS = 10
_FAR_OUT = 3  # Tukey's, in interquartile ranges.


class Doubts(NamedTuple):
    """Of N images, by an LDA that has not seen them.

    Attributes:
        margins: The label's log-likelihood less that of the best other class, which is in `rivals`.
        distances: Mahalanobis's, from the nearest class.
    """

    margins: Tensor
    rivals: Tensor
    distances: Tensor

    def far_out(self) -> Tensor:
        """bool [N]"""
        lower, upper = np.quantile(self.distances, [0.25, 0.75])
        return self.distances > upper + _FAR_OUT * (upper - lower) + 1e-4 * upper


def doubts_about(embeddings: Tensor, labels: Tensor, n_classes: int, shrinkage: float = SHRINKAGE) -> Doubts:
    """From embeddings [N, D]. The only image of a class cannot be judged, and gets a margin of 0."""
    points, folds = normalize(embeddings.float(), dim=1), torch.empty_like(labels)
    folds[labels.argsort(stable=True)] = torch.arange(len(labels)) % _FOLDS
    found = Doubts(torch.zeros(len(labels)), labels.clone(), torch.zeros(len(labels)))
    for fold in folds.unique():
        held = folds == fold
        if (is_known := labels[~held].bincount(minlength=n_classes) > 0).sum() < 2:
            continue
        scatter = ClassScatter.of(points[~held], labels[~held], n_classes)
        whitening = scatter.whitening(shrinkage)
        squares = torch.cdist((points[held] - scatter.centre) @ whitening, scatter.means @ whitening).square()
        squares, own = squares.masked_fill(~is_known, torch.inf), labels[held, None]
        nearest, found.rivals[held] = squares.scatter(1, own, torch.inf).min(dim=1)
        found.margins[held] = torch.where(is_known[own], nearest[:, None] - squares.gather(1, own), 0)[:, 0] / 2
        found.distances[held] = (squares.amin(dim=1) / points.shape[1]).sqrt()
    return found
