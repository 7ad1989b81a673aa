"""The marginals of the transport plan: how much each patch has to give, and how much each concept takes."""

from collections.abc import Callable

import torch
from torch import Tensor

from conceptlight.encoders.base import Tokens


def _dot_products(tokens: Tokens) -> Tensor:
    return (tokens.patches * tokens.cls[:, None]).sum(dim=2)


def _standardised(saliency: Tensor) -> Tensor:
    deviation = saliency.std(dim=1, keepdim=True, correction=0)
    return (saliency - saliency.mean(dim=1, keepdim=True)) / deviation.clamp_min(1e-6)


PATCH_PRIORS: dict[str, Callable[[Tokens], Tensor]] = {
    "attention": lambda tokens: tokens.attention,
    "rollout": lambda tokens: tokens.rollout,
    "dot_product": lambda tokens: _standardised(_dot_products(tokens)).softmax(dim=1),
    "printed": lambda tokens: _dot_products(tokens).softmax(dim=1),
    "uniform": lambda tokens: torch.full_like(tokens.attention, 1 / tokens.attention.shape[1]),
}
"""Each gives [B, P], summing to 1 for each image."""


def cooccurrence_prior(class_concepts: Tensor, temperature: float) -> Tensor:
    """[M] from the table [C, M]: a concept that comes with many others says less, and gets less mass.

    A concept that no class has gets the least of any.
    """
    support = class_concepts.sum(dim=0)
    company = class_concepts.T @ class_concepts.sum(dim=1) / support.clamp_min(1e-12)
    company = company.where(support > 0, company.max())
    prior = (-company / (len(company) * temperature)).softmax(dim=0)
    prior = prior.clamp_min(1e-3 / len(prior))  # A column with no mass would have no mean.
    return prior / prior.sum()
