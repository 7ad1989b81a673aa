"""Whether an image is like the training images at all. If it is not, its label and its set mean nothing.

The distance is Mahalanobis's, from an image's embedding to the nearest class's mean (Lee et al., 2018). It is fitted to
the training images, and ranked among those of the calibration images. So of images like those, at most the chosen
share is called unfamiliar.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple, Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from conceptlight import distributed
from conceptlight.conformal.calibration import Calibration, images_needed
from conceptlight.errors import require_share

USUAL_RATE = 0.01


class TrainingDistance(nn.Module):
    """From embeddings [B, D] to distances [B]. It holds means over classes, and nothing of a single image.

    Args:
        centre: [D], the mean of the training images' embeddings, each scaled to length 1.
        whitening: [D, D], which makes their spread within a class the same in every direction.
        means: [C, D] of the classes, centred and whitened.
    """

    centre: Tensor
    whitening: Tensor
    means: Tensor

    def __init__(self, centre: Tensor, whitening: Tensor, means: Tensor) -> None:
        super().__init__()
        for name, tensor in {"centre": centre, "whitening": whitening, "means": means}.items():
            self.register_buffer(name, tensor.float())

    def forward(self, embeddings: Tensor) -> Tensor:
        points = (functional.normalize(embeddings.float(), dim=1) - self.centre) @ self.whitening
        nearest = (self.means.square().sum(dim=1) - 2 * points @ self.means.T).argmin(dim=1)
        return (points - self.means[nearest]).square().mean(dim=1).sqrt()

    @classmethod
    def fitted(cls, batches: Iterable[tuple[Tensor, Tensor]], n_classes: int) -> Self:
        """To this rank's share of the training images' embeddings and labels. Every rank receives the same."""
        own = torch.zeros(()), torch.zeros(()), torch.zeros(())
        for embeddings, labels in batches:
            rows = functional.normalize(embeddings.cpu().double(), dim=1)
            members = functional.one_hot(labels.cpu(), n_classes).double()
            own = own[0] + members.sum(dim=0), own[1] + members.T @ rows, own[2] + rows.T @ rows
        counts, sums, products = (sum(each[1:], each[0]) for each in zip(*distributed.gather(own), strict=True))
        means, centre = sums / counts[:, None].clamp_min(1), sums.sum(dim=0) / counts.sum()
        variances, directions = torch.linalg.eigh((products - means.T @ sums) / counts.sum())
        whitening = directions * _shrunk(variances.clamp_min(0), int(counts.sum())).rsqrt() @ directions.T
        return cls(centre, whitening, (means - centre) @ whitening)


def _shrunk(variances: Tensor, n_images: int) -> Tensor:
    """Toward their mean, as far as so few images need: the oracle approximating shrinkage of Chen et al. (2010)."""
    width, mean, squares = len(variances), variances.mean(), variances.square().sum()
    spread = (n_images + 1) * (squares - width * mean**2)
    weight = ((squares + (width * mean) ** 2) / spread).clamp(max=1) if spread > 0 else 1
    return ((1 - weight) * variances + weight * mean).clamp_min(1e-8 / width)


class Familiarity(NamedTuple):
    """The fields that `Prediction` and `Explanation` share."""

    unfamiliar: bool | None
    unfamiliar_p_value: float | None
    unfamiliar_reason: str | None


@dataclass(frozen=True, eq=False)
class FamiliarityRule:
    """`distances` [n] are those of the calibration images, if the model has them."""

    distances: Tensor | None
    rate: float

    def __post_init__(self) -> None:
        require_share({"unfamiliar_rate": self.rate})

    @property
    def why_not(self) -> str | None:
        """Why no image can be called unfamiliar, or familiar."""
        if self.distances is None:
            return "This model was stored without the measure. Train it again to get it."
        if (needed := images_needed(self.rate)) > len(self.distances):
            return (
                f"A false-alarm rate of {100 * self.rate:g}% needs {needed} calibration images, and there are "
                f"{len(self.distances)}. Calibrate on more, or raise unfamiliar_rate."
            )
        return None

    def of(self, distances: Tensor | None, n_images: int) -> list[Familiarity]:
        if self.distances is None or distances is None:
            return [Familiarity(None, None, self.why_not)] * n_images
        p_values = Calibration(self.distances).p_values(distances).tolist()
        return [Familiarity(None if self.why_not else p <= self.rate, p, self.why_not) for p in p_values]
