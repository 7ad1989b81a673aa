"""Soft targets for a model on parts, which teach it how to rank the classes when it is in doubt.

Training images lie far from every other class, so their labels say nothing of that, and prediction sets depend on it.
"""

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

_FADING = 0.3  # A new image lies nearer the centre than a training image does.
_ANY_RIVAL = 0.2


def class_means(vectors: Tensor, labels: Tensor, n_classes: int) -> Tensor:
    """[C, G, d]. A class without an image lies at the centre."""
    sums = vectors.new_zeros(n_classes, *vectors.shape[1:]).index_add_(0, labels, vectors)
    return sums / labels.bincount(minlength=n_classes).clamp_min(1)[:, None, None]


def cosines(vectors: Tensor, means: Tensor) -> Tensor:
    """[B, C], of whitened part vectors [B, G, d] with the classes' means, over all parts together."""
    return normalize(vectors.flatten(1)) @ normalize(means.flatten(1)).T


class Teacher(nn.Module):
    """Classifies by `cosines`, at the `temperature` that folds found for them.

    Folds of very few images may do no better than guessing, and would leave nothing to teach. So the temperature is at
    most half of the usual gap between a class and its nearest rival.
    """

    means: Tensor
    rivals: Tensor

    def __init__(self, means: Tensor, temperature: float) -> None:
        super().__init__()
        alike = cosines(means, means).fill_diagonal_(-torch.inf)
        self.temperature = min(temperature, max((1 - alike.amax(dim=1)).median().item() / 2, 1e-3))
        nearby = (alike / (2 * self.temperature)).softmax(dim=1)
        self.register_buffer("means", means, persistent=False)
        self.register_buffer("rivals", (1 - _ANY_RIVAL) * nearby + _ANY_RIVAL / len(means), persistent=False)

    def forward(self, vectors: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        """Each image with its parts moved some way towards a rival class, and the probabilities [B, C] of that mix."""
        with torch.autocast(vectors.device.type, enabled=False):
            chances, by_part = self.rivals[labels], vectors[:, :, :1]
            rival = (chances / -torch.rand_like(chances).log()).argmax(dim=1)  # A draw that keeps no host waiting.
            mixed = vectors.lerp(
                self.means.index_select(0, rival), torch.rand_like(by_part) * torch.rand_like(by_part[:, :1])
            )
            targets = (cosines(mixed, self.means) / self.temperature).softmax(dim=1)
            return mixed * (1 - _FADING * torch.rand_like(by_part)), targets
