"""The paper's DOT-CBM: from a frozen encoder's tokens to named concepts, and from those to classes.

B images, P patches, M concepts, C classes, E the width of the shared space.
`docs/background/methods.md` explains the repairs.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple, Self

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from conceptlight import arrays
from conceptlight.dotcbm.keypoints import PartFinder
from conceptlight.dotcbm.priors import PATCH_PRIORS, cooccurrence_prior
from conceptlight.encoders.base import Tokens
from conceptlight.errors import DivergedError, InputError, require_at_least, require_share
from conceptlight.models.linear import LinearModel, Output
from conceptlight.settings import harmless
from conceptlight.transport import Transport, sinkhorn
from conceptlight.transport.exportable import exportable_sinkhorn
from conceptlight.transport.solver import sinkhorn_without_waiting

_FIRST_SCALE = 10.0


@dataclass(frozen=True)
class BottleneckSettings:
    """How patches become concepts. "printed" is the paper's formula, where the default is a repair.

    Args:
        hidden: The width of both adapters and of the space that they share.
        dropout: In both adapters.
        transport: False compares each concept with the prior's mean patch instead, with heatmaps from Grad-CAM.
        epsilon: Of the transport. The smaller it is, the sharper the heatmaps and the more iterations they need.
        max_iterations: Of Sinkhorn's algorithm, which stops sooner when it has converged.
        gpu_iterations: A training step on a GPU runs so many, and never waits to see whether fewer would do. With
            null it waits, and stops as it does elsewhere.
        backend: Whose Sinkhorn to use.
        patch_prior: Which patches matter. dot_product is CLS times each patch, standardised.
        concept_prior: cooccurrence gives less mass to concepts that come with many others.
        temperature: Of the concept prior. The lower it is, the more uneven the prior.
        activation: mean_cosine is the plan's mean cosine for a concept, scaled and shifted.
    """

    hidden: int = 256
    dropout: float = 0.1
    transport: bool = True
    epsilon: float = 0.1
    max_iterations: int = 1000
    gpu_iterations: int | None = harmless(100)
    backend: Literal["conceptlight", "pot"] = "conceptlight"
    patch_prior: Literal["attention", "rollout", "dot_product", "printed", "uniform"] = "attention"
    concept_prior: Literal["cooccurrence", "uniform"] = "cooccurrence"
    temperature: float = 1.0
    activation: Literal["mean_cosine", "printed"] = "mean_cosine"

    def __post_init__(self) -> None:
        require_at_least(1, {"bottleneck.hidden": self.hidden, "bottleneck.max_iterations": self.max_iterations})
        require_at_least(1, {"bottleneck.gpu_iterations": self.gpu_iterations})
        require_share({"bottleneck.dropout": self.dropout}, allow_zero=True)
        for name, value in {"epsilon": self.epsilon, "temperature": self.temperature}.items():
            if not 0 < value < math.inf:
                raise InputError(f"bottleneck.{name} must be above 0 and finite, not {value}.")
        if self.activation == "printed" and not self.transport:
            raise InputError("bottleneck.activation: the printed one needs a plan. Set bottleneck.transport to true.")

    def prior_of(self, class_concepts: Tensor) -> Tensor:
        """[M], the concept prior."""
        return cooccurrence_prior(
            class_concepts, self.temperature if self.concept_prior == "cooccurrence" else math.inf
        )

    def solve(self, cost: Tensor, patch_prior: Tensor, concept_prior: Tensor) -> Transport:
        if torch.compiler.is_exporting():
            return exportable_sinkhorn(cost, patch_prior, concept_prior, self.epsilon, self.max_iterations)
        return sinkhorn(
            cost, patch_prior, concept_prior, self.epsilon, max_iterations=self.max_iterations, backend=self.backend
        )


class Match(NamedTuple):
    """The concepts of a batch, with what the losses need."""

    logits: Tensor
    """[B, M]. Their sigmoid is the activation."""
    heatmaps: Tensor
    """[B, M, P], each summing to 1."""
    patches: Tensor
    """[B, P, E], of length 1."""
    concepts: Tensor
    """[M, E], of length 1."""
    patch_prior: Tensor
    """[B, P]"""
    marginal_error: Tensor
    places: Tensor | None
    """[B, M, P]: where the part finder, if there is one, sees each concept's part."""


class DOTCBM(nn.Module):
    """The head starts as the table itself: the class whose row is nearest to the activations wins.

    Args:
        token_width: Of the image encoder.
        concept_embeddings: [M, T], from the text encoder.
        class_concepts: [C, M], from 0 to 1.
    """

    concept_embeddings: Tensor
    class_concepts: Tensor
    concept_prior: Tensor

    def __init__(
        self,
        settings: BottleneckSettings,
        token_width: int,
        concept_embeddings: Tensor,
        class_concepts: Tensor,
        finder: PartFinder | None = None,
    ) -> None:
        super().__init__()
        self.settings = settings
        self.token_width = token_width
        self.finder = finder
        table, (n_classes, n_concepts) = class_concepts.float().contiguous(), class_concepts.shape
        self.register_buffer("concept_embeddings", concept_embeddings.float())
        self.register_buffer("class_concepts", table)
        self.register_buffer("concept_prior", settings.prior_of(table))
        self.patch_adapter = _adapter(token_width, settings)
        self.concept_adapter = _adapter(concept_embeddings.shape[1], settings)
        is_learnt = settings.activation != "printed"
        self.scale = nn.Parameter(torch.full((n_concepts,), _FIRST_SCALE), is_learnt)
        self.bias = nn.Parameter(table.mean(dim=0).logit(eps=0.01), is_learnt)
        self.head = LinearModel(n_concepts, n_classes)
        with torch.no_grad():
            self.head.linear.weight.copy_(2 * (table - table.mean(dim=0)))
            self.head.linear.bias.copy_(-table.square().sum(dim=1))

    @classmethod
    def from_weights(cls, settings: BottleneckSettings, weights: Mapping[str, Tensor]) -> Self:
        finder = PartFinder(**found) if (found := within("finder", weights)) else None
        token_width = weights["patch_adapter.1.weight"].shape[1]
        model = cls(settings, token_width, weights["concept_embeddings"], weights["class_concepts"], finder)
        model.load_state_dict(weights)
        return model

    def forward(self, tokens: Tokens) -> Output:
        """The features are the concepts' activations, and the maps are their heatmaps."""
        match = self.match(tokens)
        return self.head(match.logits.sigmoid())._replace(maps=match.heatmaps)

    def match(self, tokens: Tokens) -> Match:
        tokens = tokens.to(self.scale.dtype)
        adapted = self.patch_adapter(tokens.patches).to(self.scale.dtype)
        # The names of a set have most of their embedding in common, and differ in the rest.
        concepts = self.concept_adapter(self.concept_embeddings - self.concept_embeddings.mean(dim=0))
        # Epsilon multiplies a cosine's rounding error by ten or more.
        with torch.autocast(adapted.device.type, enabled=False):
            patches, concepts = normalize(adapted, dim=2), normalize(concepts.to(adapted.dtype), dim=1)
            prior, places = self._patch_prior(tokens)
            if self.settings.transport:
                logits, weights, error = self._by_transport(patches @ concepts.T, prior)
            else:
                logits, weights, error = self._by_pooling(adapted, concepts, prior)
        return Match(logits, weights.mT, patches, concepts, prior, error, places)

    @property
    def runs_fixed_iterations(self) -> bool:
        """In training."""
        can = self.settings.gpu_iterations is not None and self.settings.backend == "conceptlight"
        return can and not arrays.is_on_host(self.scale)

    def baseline_heatmap(self, tokens: Tokens) -> Tensor:
        """[B, P]: the patch prior, which ignores the concept. A uniform one has no peak, so attention stands in."""
        if self.settings.patch_prior == "uniform" and self.finder is None:
            return tokens.attention
        return self._patch_prior(tokens.to(self.scale.dtype))[0]

    def _patch_prior(self, tokens: Tokens) -> tuple[Tensor, Tensor | None]:
        prior = PATCH_PRIORS[self.settings.patch_prior](tokens)
        if self.finder is None:
            return prior, None
        places = self.finder(tokens.patches)
        return self.finder.guided(prior, places), places

    def _by_transport(self, cosines: Tensor, prior: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        result = self._transport(cost := 1 - cosines, prior)
        columns = _summing_to_one(result.plan)
        if self.settings.activation == "printed":
            return 1 - (result.plan * cost).amin(dim=1), columns, result.marginal_error
        return self.scale * (columns * cosines).sum(dim=1) + self.bias, columns, result.marginal_error

    def _transport(self, cost: Tensor, prior: Tensor) -> Transport:
        settings = self.settings
        if self.training and self.runs_fixed_iterations:
            iterations = min(settings.gpu_iterations or 0, settings.max_iterations)
            return sinkhorn_without_waiting(cost, prior, self.concept_prior, settings.epsilon, iterations)
        if not torch.compiler.is_exporting() and not cost.sum().isfinite():
            raise DivergedError("Training has diverged: the adapters' outputs are not finite. Lower concepts.lr.")
        return settings.solve(cost, prior, self.concept_prior)

    def _by_pooling(self, adapted: Tensor, concepts: Tensor, prior: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        pooled = normalize((prior[:, :, None] * adapted).sum(dim=1), dim=1)
        cosines = pooled @ concepts.T
        # Grad-CAM at the adapter's output. A cosine's gradient is the concept less its part along the mean patch.
        along_gradient = adapted @ concepts.T - (adapted @ pooled[:, :, None]) * cosines[:, None]
        grad_cam = (self.scale * along_gradient).relu()
        return self.scale * cosines + self.bias, _summing_to_one(grad_cam), cosines.new_zeros(())


def within(module: str, weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """The part of a state dict that belongs to one of its modules."""
    return {key.partition(".")[2]: tensor for key, tensor in weights.items() if key.partition(".")[0] == module}


def _adapter(n_inputs: int, settings: BottleneckSettings) -> nn.Sequential:
    def hidden_layer(n: int) -> list[nn.Module]:
        return [nn.Linear(n, settings.hidden), nn.ReLU(inplace=True), nn.Dropout(settings.dropout)]

    norm = nn.LayerNorm(n_inputs, elementwise_affine=False)  # One learning rate then suits every encoder.
    return nn.Sequential(
        norm, *hidden_layer(n_inputs), *hidden_layer(settings.hidden), nn.Linear(settings.hidden, settings.hidden)
    )


def _summing_to_one(weights: Tensor) -> Tensor:
    return weights / weights.sum(dim=1, keepdim=True).clamp_min(1e-12)
