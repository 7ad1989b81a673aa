"""The grounded DOT-CBM, which reads each concept on its own part. B images, P patches, M concepts, C classes.

It takes tokens [B, P, 2D] from an encoder with an early block. `docs/background/methods.md` gives the reasons.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor, nn

from conceptlight.dotcbm.locator import PartLocator
from conceptlight.dotcbm.model import BottleneckSettings, within
from conceptlight.encoders.base import Tokens
from conceptlight.errors import InputError, require_at_least
from conceptlight.models.linear import LinearModel, Output
from conceptlight.settings import neutral

MOST_PARTS = 32
MOST_CONCEPTS = 5000
"""The head inverts matrices of this size."""

_PULL = 0.05  # The most that a patch's score changes its cost. At an epsilon of 0.1 that is a factor of 1.6 in mass.


@dataclass(frozen=True)
class GroundingSettings:
    """Reading each concept where its part is.

    Args:
        enabled: False gives the paper's model, whose adapters may read a concept anywhere.
        model: The SigLIP that finds a part by its name, and that scores a plain list of concepts. With null, only
            marked parts are found.
        images: How many training images it sees, to find the parts.
        depth: Concepts about a part are read from the tokens at this share of the encoder's depth.
    """

    enabled: bool = neutral(False)
    model: str | None = neutral("google/siglip2-base-patch16-224")
    images: int = neutral(120)
    depth: float = neutral(0.67)

    def __post_init__(self) -> None:
        require_at_least(2, {"grounding.images": self.images})
        if not 0 < self.depth <= 1:
            raise InputError(f"grounding.depth must be above 0 and at most 1, not {self.depth}.")


class EvidenceHead(LinearModel):
    """A linear layer on each concept's log-odds, which are cut at `low` [M] and `high` [M] and scaled to a range of 1.

    Activations are chances, most of them next to 0 or 1. They would hide from the layer how sure each concept is.
    """

    low: Tensor
    high: Tensor

    def __init__(self, n_concepts: int, n_classes: int) -> None:
        super().__init__(n_concepts, n_classes)
        self.register_buffer("low", -torch.ones(n_concepts))
        self.register_buffer("high", torch.ones(n_concepts))

    def inputs(self, features: Tensor) -> Tensor:
        chances = features.clamp(1e-5, 1 - 1e-5)
        return (chances / (1 - chances)).log().maximum(self.low).minimum(self.high) / (self.high - self.low)


class GroundedCBM(nn.Module):
    """Each patch gets a linear score for each concept, and the concept's logit follows their mean under the plan.

    Args:
        window_of: [M], each concept's row in what the locator gives.
        class_concepts: [C, M], from 0 to 1.
        weight: [M, 2D], on CLS and on a patch's early token. With `offset` [M] it gives the scores, which are near 0
            without the concept and near 1 with it. Only a concept about the whole object has weights on CLS.
    """

    window_of: Tensor
    class_concepts: Tensor
    concept_prior: Tensor
    weight: Tensor
    offset: Tensor
    scale: Tensor
    bias: Tensor

    def __init__(
        self,
        settings: BottleneckSettings,
        locator: PartLocator,
        window_of: Tensor,
        class_concepts: Tensor,
        weight: Tensor,
        offset: Tensor,
    ) -> None:
        super().__init__()
        self.settings, self.locator = settings, locator
        table = class_concepts.float()
        buffers = {"window_of": window_of, "class_concepts": table, "concept_prior": settings.prior_of(table)}
        buffers |= {
            "weight": weight,
            "offset": offset,
            "scale": torch.ones_like(offset),
            "bias": torch.zeros_like(offset),
        }
        for name, tensor in buffers.items():
            self.register_buffer(name, tensor.contiguous())
        self.head = EvidenceHead(table.shape[1], len(table))

    @classmethod
    def from_weights(cls, settings: BottleneckSettings, grid: tuple[int, int], weights: Mapping[str, Tensor]) -> Self:
        own = (weights[name] for name in ("window_of", "class_concepts", "weight", "offset"))
        model = cls(settings, PartLocator(grid, **within("locator", weights)), *own)
        model.load_state_dict(weights)
        return model

    def forward(self, tokens: Tokens) -> Output:
        """The features are the concepts' activations, and the maps are their heatmaps."""
        scores, heatmaps = self.read(tokens)
        return self.head((self.scale * scores + self.bias).sigmoid())._replace(maps=heatmaps)

    def read(self, tokens: Tokens) -> tuple[Tensor, Tensor]:
        """Each concept's score [B, M], and its column of the plan [B, M, P], which sums to 1."""
        patches = tokens.patches.float()
        of_cls, of_patches = self.weight.chunk(2, dim=1)
        scores = early_block(patches) @ of_patches.T + (tokens.cls.float() @ of_cls.T + self.offset)[:, None]
        log_windows = self.locator(last_block(patches)).index_select(1, self.window_of).mT
        plan = log_windows.exp()
        if self.settings.transport:
            # Leaving the window is dear, and within it the patches go to the concepts that they show most.
            cost = _PULL * (1 - scores.clamp(0, 1)) - self.settings.epsilon * log_windows
            plan = self.settings.solve(cost, plan @ self.concept_prior, self.concept_prior).plan
        columns = plan / plan.sum(dim=1, keepdim=True)
        return (columns * scores).sum(dim=1), columns.mT

    def baseline_heatmap(self, tokens: Tokens) -> Tensor:
        """[B, P], which ignores the concept."""
        return tokens.attention


def last_block(patches: Tensor) -> Tensor:
    return patches[:, :, : patches.shape[2] // 2]


def early_block(patches: Tensor) -> Tensor:
    return patches[:, :, patches.shape[2] // 2 :]
