"""A QPM's backbone on a frozen encoder: a small network, applied to each patch token alone, makes the maps."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from conceptlight.encoders.base import ImageEncoder, Tokens
from conceptlight.errors import InputError, require_at_least

_RIDGE = 0.01  # Of the mean variance. A layer norm leaves its tokens one direction with none.


@dataclass(frozen=True)
class AdapterSettings:
    """What trains when the backbone is a frozen vision transformer. The defaults are DINO-QPM's.

    Args:
        hidden: The widths of its hidden layers, each with batch norm and ReLU.
        width: How many feature maps it makes.
        norm_maps: Batch norm before the maps' ReLU too. Without it, a wide adapter's maps can die in a few steps.
        whitening: How far the tokens' principal directions are brought to one variance, from 0 to 1.
        token_share: Each training step sees this random share of an image's patches.
    """

    hidden: list[int] = field(default_factory=lambda: [2048, 2048, 2048])
    width: int = 512
    norm_maps: bool = True
    whitening: float = 0.0
    token_share: float = 1.0

    def __post_init__(self) -> None:
        require_at_least(1, {"adapter.hidden": min(self.hidden, default=1), "adapter.width": self.width})
        if not 0 <= self.whitening <= 1:
            raise InputError(f"adapter.whitening must be from 0 to 1, not {self.whitening}.")
        if not 0 < self.token_share <= 1:
            raise InputError(f"adapter.token_share must be above 0 and at most 1, not {self.token_share}.")


class Adapter(nn.Module):
    """From `Tokens` to maps. It reads neither CLS nor attention, so every logit is a sum over places in the image."""

    token_mean: Tensor
    whitening: Tensor

    def __init__(self, settings: AdapterSettings, token_width: int, grid: tuple[int, int]) -> None:
        super().__init__()
        self.settings, self.grid, self.n_features = settings, grid, settings.width
        self.register_buffer("token_mean", torch.zeros(token_width))
        self.register_buffer("whitening", torch.eye(token_width))
        widths, layers = [token_width, *settings.hidden], list[nn.Module]()
        for before, after in pairwise(widths):
            layers += [nn.Linear(before, after, bias=False), nn.BatchNorm1d(after), nn.ReLU(inplace=True)]
        self.hidden, self.last = nn.Sequential(*layers), nn.Linear(widths[-1], settings.width)
        self.last_norm = nn.BatchNorm1d(settings.width) if settings.norm_maps else None

    def forward(self, tokens: Tokens, channels: Tensor | None = None) -> Tensor:
        """Maps [B, n_features or those `channels`, rows, columns]. Of a share of the patches, they are one column."""
        patches, grid = tokens.patches, self.grid
        if self.training and self.settings.token_share < 1:
            patches = _random_share(patches, self.settings.token_share)
            grid = patches.shape[1], 1
        hidden = self.hidden((patches.flatten(0, 1) - self.token_mean) @ self.whitening)
        wanted = slice(None) if channels is None else channels
        if self.last_norm is None:  # The other channels need not be computed.
            values = functional.linear(hidden, self.last.weight[wanted], self.last.bias[wanted])
        else:
            values = self.last_norm(self.last(hidden))[:, wanted]
        return values.relu().unflatten(0, (-1, *grid)).permute(0, 3, 1, 2)

    def norm_after_pooling(self) -> nn.Module:
        return nn.Identity()


class AdaptedEncoder(nn.Module):
    """The whole backbone, from images. Training holds the adapter alone, and so do DDP and the checkpoints."""

    def __init__(self, encoder: ImageEncoder, adapter: Adapter) -> None:
        super().__init__()
        self.encoder, self.adapter = encoder, adapter

    def forward(self, images: Tensor, channels: Tensor | None = None) -> Tensor:
        return self.adapter(self.encoder(images), channels)


def whitening_of(batches: Iterable[Tensor], strength: float) -> tuple[Tensor, Tensor]:
    """The mean [D] of patch tokens [B, P, D], and the matrix [D, D] that whitens them to a mean variance of 1.

    Most of a token's variance tells where its patch is and which part it shows. What tells similar classes apart lies
    in the weak directions, which gradient descent would reach last. The matrix is the covariance to the power of
    -`strength` / 2, which does not depend on the signs that the eigenvectors happen to get.
    """
    count, total, products = 0, torch.zeros(()), torch.zeros(())
    for patches in batches:
        rows = patches.flatten(0, 1).double()
        count, total, products = count + len(rows), total + rows.sum(dim=0), products + rows.T @ rows
    mean = total / count
    variances, directions = torch.linalg.eigh(products / count - mean.outer(mean))
    variances = variances.clamp_min(torch.finfo(torch.float32).eps)
    scales = (variances + _RIDGE * variances.mean()) ** (-strength / 2)
    scales /= (variances * scales**2).mean().sqrt()
    return mean.float(), (directions * scales @ directions.T).float()


def _random_share(patches: Tensor, share: float) -> Tensor:
    """At least two of each image, which batch norm needs where a rank has one image."""
    n_images, n_patches, _ = patches.shape
    count = max(round(share * n_patches), 2)
    chosen = torch.rand(n_images, n_patches, device=patches.device).argsort(dim=1)[:, :count]
    return patches[torch.arange(n_images, device=patches.device)[:, None], chosen]
