"""SigLIP has no CLS token, but a head that pools by attention. Through it, each patch gets a place among the texts."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import linear, pad


def through_the_head(head: Any, hidden: Tensor, attentions: Sequence[Tensor]) -> tuple[Tensor, list[Tensor]]:
    """The image's embedding in place of CLS, and then what each patch would give if the head attended to it alone.

    Args:
        hidden: [B, P, D], the last hidden state.
        attentions: [B, P, P] for each block.

    Returns:
        The tokens [B, 1 + P, D], and the attentions [B, 1 + P, 1 + P], with the head's as that of one more block.
    """
    pooling, (n_images, n_patches, _) = head.attention, hidden.shape
    weights, biases = pooling.in_proj_weight.chunk(3), pooling.in_proj_bias.chunk(3)
    query, keys, values = (
        linear(inputs, weight, bias).unflatten(-1, (pooling.num_heads, -1))
        for inputs, weight, bias in zip((head.probe, hidden, hidden), weights, biases, strict=True)
    )
    shares = ((query * keys).sum(dim=3) / keys.shape[3] ** 0.5).softmax(dim=1)  # [B, P, heads]
    pooled = (shares[..., None] * values).sum(dim=1, keepdim=True)
    tokens = pooling.out_proj(torch.cat([pooled, values], dim=1).flatten(2))
    itself = torch.eye(1 + n_patches, device=hidden.device, dtype=shares.dtype)[1:].expand(n_images, -1, -1)
    of_the_head = torch.cat([pad(shares.mean(dim=2), (1, 0))[:, None], itself], dim=1)
    return tokens + head.mlp(head.layernorm(tokens)), [*(pad(each, (1, 0, 1, 0)) for each in attentions), of_the_head]
