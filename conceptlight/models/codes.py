"""Activation codes (MonoQPM, equation 15): for each channel of each activation, the share of positions that fire."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn

_ACTIVATIONS = (nn.ReLU, nn.ReLU6, nn.LeakyReLU, nn.GELU, nn.SiLU)


@contextmanager
def recording_codes(network: nn.Module) -> Iterator[list[Tensor]]:
    """Yield a list that gains a float16 block [B, channels] at each *call* of an activation, in execution order."""
    blocks: list[Tensor] = []

    def record(module: nn.Module, inputs: Any, output: Tensor) -> None:
        # Reduced at once: later in-place operations may overwrite `output`.
        blocks.append((output > 0).mean(dim=(2, 3), dtype=torch.float32).half())

    with ExitStack() as hooks:
        for module in network.modules():
            if isinstance(module, _ACTIVATIONS):
                hooks.enter_context(module.register_forward_hook(record))
        yield blocks
