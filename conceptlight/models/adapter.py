"""A QPM's backbone on a frozen encoder: a small network, applied to each patch token alone, makes the maps."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from conceptlight.encoders.base import ImageEncoder, Tokens
from conceptlight.errors import require_at_least


@dataclass(frozen=True)
class AdapterSettings:
    """What trains when the backbone is a frozen vision transformer. The defaults are DINO-QPM's.

    Args:
        hidden: The widths of its hidden layers, each with batch norm and ReLU.
        width: How many feature maps it makes.
        norm_maps: Batch norm before the maps' ReLU too. Without it, a wide adapter's maps can die in a few steps.
    """

    hidden: list[int] = field(default_factory=lambda: [2048, 2048, 2048])
    width: int = 512
    norm_maps: bool = True

    def __post_init__(self) -> None:
        require_at_least(1, {"adapter.hidden": min(self.hidden, default=1), "adapter.width": self.width})


class TokenReader(nn.Module):
    """From `Tokens` to maps. It reads neither CLS nor attention, so every logit is a sum over places in the image."""

    n_features: int

    def norm_after_pooling(self) -> nn.Module:
        return nn.Identity()


class Adapter(TokenReader):
    """DINO-QPM's: each of its features may read any patch."""

    token_mean: Tensor
    whitening: Tensor

    def __init__(self, settings: AdapterSettings, token_width: int, grid: tuple[int, int]) -> None:
        super().__init__()
        self.settings, self.grid, self.n_features = settings, grid, settings.width
        self.register_buffer("token_mean", torch.zeros(token_width))
        # New adapters leave it the identity. Stored ones may have been trained on whitened tokens.
        self.register_buffer("whitening", torch.eye(token_width))
        widths, layers = [token_width, *settings.hidden], list[nn.Module]()
        for before, after in pairwise(widths):
            layers += [nn.Linear(before, after, bias=False), nn.BatchNorm1d(after), nn.ReLU(inplace=True)]
        self.hidden, self.last = nn.Sequential(*layers), nn.Linear(widths[-1], settings.width)
        self.last_norm = nn.BatchNorm1d(settings.width) if settings.norm_maps else None

    def forward(self, tokens: Tokens, channels: Tensor | None = None) -> Tensor:
        """Maps [B, n_features or those `channels`, rows, columns]."""
        hidden = self.hidden((tokens.patches.flatten(0, 1) - self.token_mean) @ self.whitening)
        wanted = slice(None) if channels is None else channels
        if self.last_norm is None:  # The other channels need not be computed.
            values = functional.linear(hidden, self.last.weight[wanted], self.last.bias[wanted])
        else:
            values = self.last_norm(self.last(hidden))[:, wanted]
        return values.relu().unflatten(0, (-1, *self.grid)).permute(0, 3, 1, 2)


class AdaptedEncoder(nn.Module):
    """The whole backbone, from images. Training holds the adapter alone, and so do DDP and the checkpoints."""

    def __init__(self, encoder: ImageEncoder, adapter: TokenReader) -> None:
        super().__init__()
        self.encoder, self.adapter = encoder, adapter

    def forward(self, images: Tensor, channels: Tensor | None = None) -> Tensor:
        return self.adapter(self.encoder(images), channels)


def mean_token(batches: Iterable[Tensor]) -> Tensor:
    """[D], of patch tokens [B, P, D]."""
    return torch.cat([patches.double().mean(dim=1) for patches in batches]).mean(dim=0).float()
