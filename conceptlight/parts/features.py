"""A QPM's backbone on discovered parts: every feature reads one part, and its map shows where."""

from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from conceptlight.encoders.base import Tokens
from conceptlight.models.adapter import TokenReader
from conceptlight.parts.finder import PartFinder


@dataclass(frozen=True)
class PartsShape:
    """What it takes to build a `PartFeatures` for stored weights."""

    n_centres: int
    n_parts: int
    n_directions: int
    hidden: int
    features_per_part: int
    avoids_rim: bool


class PartLayer(nn.Module):
    """A linear layer for each part: from [G, B, n_in] to [G, B, n_out]."""

    def __init__(self, n_parts: int, n_in: int, n_out: int) -> None:
        super().__init__()
        self.weight = nn.Parameter((2 * torch.rand(n_parts, n_in, n_out) - 1) / n_in**0.5)
        self.bias = nn.Parameter(torch.zeros(n_parts, 1, n_out))

    def forward(self, inputs: Tensor) -> Tensor:
        return inputs @ self.weight + self.bias


class PartFeatures(TokenReader):
    """Each part has a small network from its whitened vector to its features, which are all above 0.

    Args:
        centre: [G, D], which with `projection` [G, D, d] whitens the part vectors.
        noise: The deviation of the Gaussian noise that training adds to the whitened vectors.
    """

    centre: Tensor
    projection: Tensor
    part_of: Tensor
    """[n_features]: the part that each reads."""

    def __init__(
        self,
        finder: PartFinder,
        centre: Tensor,
        projection: Tensor,
        hidden: int,
        features_per_part: int,
        noise: float = 0.0,
    ) -> None:
        super().__init__()
        n_parts, _, n_directions = projection.shape
        self.finder, self.noise, self.n_features = finder, noise, n_parts * features_per_part
        self.shape = PartsShape(
            len(finder.centres), n_parts, n_directions, hidden, features_per_part, finder.avoids_rim
        )
        self.register_buffer("centre", centre)
        self.register_buffer("projection", projection)
        self.register_buffer("part_of", torch.arange(self.n_features) // features_per_part, persistent=False)
        self.hidden = nn.Sequential(PartLayer(n_parts, n_directions, hidden), nn.ReLU()) if hidden else nn.Identity()
        self.last = PartLayer(n_parts, hidden or n_directions, features_per_part)

    @classmethod
    def blank(cls, shape: PartsShape, token_width: int, grid: tuple[int, int], noise: float = 0.0) -> Self:
        mask, centres = torch.zeros(token_width + 1), torch.zeros(shape.n_centres, token_width)
        finder = PartFinder(mask, centres, shape.n_parts, grid, shape.avoids_rim)
        projection = torch.zeros(shape.n_parts, token_width, shape.n_directions)
        return cls(
            finder, torch.zeros(shape.n_parts, token_width), projection, shape.hidden, shape.features_per_part, noise
        )

    def forward(self, inputs: Tokens | Tensor, channels: Tensor | None = None) -> Tensor:
        """Maps [B, n_features or those `channels`, rows, columns]. The mean of each is its feature.

        Training passes the `vectors` in place of the tokens. They have no place, so each map is then one value.
        """
        wanted: Any = slice(None) if channels is None else channels
        if isinstance(inputs, Tensor):
            noisy = inputs + self.noise * torch.randn_like(inputs) if self.training and self.noise else inputs
            return self._activations(noisy, wanted)[:, :, None, None]
        vectors, shares = self.finder.pooled(inputs.patches.float())
        shapes = (shares.shape[2] * shares).unflatten(2, self.finder.grid)
        activations = self._activations(self.whitened(vectors), wanted)
        return activations[:, :, None, None] * shapes[:, self.part_of[wanted]]

    def vectors(self, tokens: Tokens) -> Tensor:
        """Whitened, [B, G, d]."""
        return self.whitened(self.finder.pooled(tokens.patches.float())[0])

    def whitened(self, vectors: Tensor) -> Tensor:
        return torch.einsum("bgd,gde->bge", vectors - self.centre, self.projection)

    def _activations(self, vectors: Tensor, wanted: Any) -> Tensor:
        return functional.softplus(
            self.last(self.hidden(vectors.transpose(0, 1))).transpose(0, 1).flatten(1)[:, wanted]
        )
