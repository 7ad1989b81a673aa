"""The losses that shape a QPM's feature maps, as functions of plain tensors."""

import torch
from torch import Tensor


def diversity_loss(maps: Tensor, class_weights: Tensor) -> Tensor:
    """The feature diversity loss: low when the features that a class relies on peak in different places.

    Args:
        maps: [B, F, H, W] feature maps.
        class_weights: [B, F] weights of each image's *predicted* class.
    """
    maps, class_weights = maps.flatten(2).float(), class_weights.float()
    tiny = torch.finfo(maps.dtype).eps
    strength = maps.abs().mean(dim=2)
    strength = strength / strength.amax(dim=1, keepdim=True).clamp_min(tiny)
    relevance = class_weights.abs() / class_weights.norm(dim=1, keepdim=True).clamp_min(tiny)
    scaled = maps.softmax(dim=2) * (strength * relevance).unsqueeze(2)
    return -scaled.amax(dim=1).sum(dim=1).mean()


def grounding_loss(features: Tensor, owned: Tensor) -> Tensor:
    """CHiQPM's feature grounding loss: low when an image has its class's features and no others.

    Args:
        features: [B, K], at least 0.
        owned: [B, K], 1 for the features of each image's *true* class and 0 for the others.
    """
    own, other = ((features * each).sum(dim=1) / each.sum(dim=1).clamp_min(1) for each in (owned, 1 - owned))
    return ((2 * other - own) / features.amax(dim=1).clamp_min(0.01)).mean()


def sparsity_loss(values: Tensor) -> Tensor:
    """The mean magnitude, of maps [B, F, H, W] or of features [B, F]: low when few places or features are active."""
    return values.float().abs().mean()
