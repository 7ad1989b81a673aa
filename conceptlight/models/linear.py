"""What every classifier returns, and the plainest one: a linear layer."""

from typing import NamedTuple

import torch
from torch import Tensor, nn


class Output(NamedTuple):
    logits: Tensor
    """[B, C]"""
    features: Tensor
    """[B, F], as the last layer receives them."""
    maps: Tensor
    """[B, F, ...]: where in the image each feature is."""


class LinearModel(nn.Module):
    """A classifier of features [B, F] that were computed before. They have no place, so each map is one value."""

    def __init__(self, n_features: int, n_classes: int) -> None:
        super().__init__()
        self.linear = nn.Linear(n_features, n_classes)

    def inputs(self, features: Tensor) -> Tensor:
        """What the weights multiply."""
        return features

    def forward(self, features: Tensor) -> Output:
        with torch.autocast(features.device.type, enabled=False):
            return Output(self.linear(self.inputs(features)), features, features[:, :, None])
