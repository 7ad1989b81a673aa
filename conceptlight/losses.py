"""Training losses, as functions of plain tensors."""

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


def sparsity_loss(values: Tensor) -> Tensor:
    """The mean magnitude, of maps [B, F, H, W] or of features [B, F]: low when few places or features are active."""
    return values.float().abs().mean()


def orthogonality_loss(vectors: Tensor, weights: Tensor, *, squared: bool = True) -> Tensor:
    """The sum over pairs i != j of weight i x weight j x their squared cosine, averaged over the batch.

    The paper's signed cosine, `squared=False`, is at its least for any set whose weighted mean is 0.

    Args:
        vectors: [B, n, E], each of length 1.
        weights: [B, n], summing to 1.
    """
    if squared:
        scaled = vectors * weights.sqrt()[:, :, None]
        # The n x n and the E x E Gram matrix have the same norm, so the smaller is formed.
        gram = scaled @ scaled.mT if scaled.shape[1] <= scaled.shape[2] else scaled.mT @ scaled
        all_pairs = gram.float().square().sum(dim=(1, 2))
    else:
        all_pairs = (vectors * weights[:, :, None]).sum(dim=1).square().sum(dim=1)
    return (all_pairs - weights.square().sum(dim=1)).mean()
