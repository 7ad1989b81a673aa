"""Linear discriminant analysis (LDA) with shrinkage, which the probe and the parts' whitening share."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor


@dataclass(frozen=True, eq=False)
class ClassScatter:
    """Where the classes lie, and how their images scatter around them.

    Attributes:
        centre: [D], the mean of the class means.
        means: [C, D], from the centre. A class without an image lies at the centre.
        variances: [D], within the classes, along `axes` [D, D].
    """

    centre: Tensor
    means: Tensor
    variances: Tensor
    axes: Tensor

    @classmethod
    def of(cls, vectors: Tensor, labels: Tensor, n_classes: int) -> Self:
        counts = labels.bincount(minlength=n_classes)[:, None]
        means = vectors.new_zeros(n_classes, vectors.shape[1]).index_add_(0, labels, vectors) / counts.clamp_min(1)
        centre, residuals = means[counts[:, 0] > 0].mean(dim=0), vectors - means[labels]
        # With one image a class, or identical ones, nothing scatters.
        least = 1e-4 * (vectors - centre).square().mean() + 1e-12
        scatter = residuals.T @ residuals / len(vectors)
        scatter.diagonal().add_(least)  # With few images and dead channels, the solver would underflow and give up.
        variances, axes = torch.linalg.eigh(scatter)
        return cls(centre, (means - centre) * (counts > 0), (variances - least).clamp_min(least), axes)

    def whitening(self, shrinkage: float) -> Tensor:
        """[D, D]: it makes the scatter round, once that has been moved this share of the way to being round anyway."""
        return self.axes * self.variances.lerp(self.variances.mean(), shrinkage).rsqrt()

    def classifier(self, shrinkage: float) -> tuple[Tensor, Tensor]:
        """The weight [C, D] and the bias [C] of the classes' log-likelihoods."""
        whitening = self.whitening(shrinkage)
        means = self.means @ whitening
        weight = means @ whitening.T
        return weight, -means.square().sum(dim=1) / 2 - weight @ self.centre


def share_of_the_class(vectors: Tensor, labels: Tensor) -> Tensor:
    """[G]: the share of the variance of each of the G vectors [N, G, D] that is due to the class."""
    _, classes, counts = labels.unique(return_inverse=True, return_counts=True)
    if len(labels) == len(counts):
        return torch.ones(vectors.shape[1])
    means = vectors.new_zeros(len(counts), *vectors.shape[1:]).index_add_(0, classes, vectors) / counts[:, None, None]
    within = (vectors - means[classes]).square().sum(dim=(0, 2)) / (len(labels) - len(counts))
    return (1 - (within + 1e-12) / (vectors.var(dim=0).sum(dim=1) + 1e-12)).clamp_min(0)
