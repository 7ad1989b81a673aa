"""Larger maps from the same weights: the last stages keep their input's resolution, without dilation."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from functools import partial
from typing import Any

import torch
from timm.layers import BlurPool2d, to_2tuple
from timm.models.resnet import ResNet
from torch import Tensor, nn

from conceptlight.errors import InputError

_POOLS = (nn.AvgPool2d, nn.MaxPool2d, BlurPool2d)


def unstride(network: nn.Module, n_stages: int, run: Callable[[], Tensor], name: str) -> None:
    """Give the last `n_stages` stride 1. `run` returns the maps [B, F, H, W] of some image."""
    if isinstance(network, ResNet):  # By name, which serves also for images so small that the last stages look alike.
        for stage in ("layer4", "layer3", "layer2")[:n_stages]:
            _remove_strides(network, [path for path, _ in network.get_submodule(stage).named_modules(prefix=stage)])
        return
    refusal = InputError(
        f"backbone.unstrided_stages: {name!r} cannot run with {n_stages} of its last stages at stride 1. "
        "Set it to 0, and raise data.image_size for larger maps."
    )
    with torch.no_grad():
        before, shrinking = _layers_by_step(network, run)
        size = before
        for _ in range(n_stages):
            # Swin merges patches by reshaping, so none of its layers leads to the size of its last map.
            if not (step := next((step for step in shrinking if step[1] == size), None)):
                raise refusal
            _remove_strides(network, shrinking[step])
            size = step[0]
        try:
            after = run().shape[2:]
        except Exception as error:  # Inception has a branch whose stride is in its code.
            raise refusal from error
    if after == before:
        raise refusal


def _layers_by_step(
    network: nn.Module, run: Callable[[], Tensor]
) -> tuple[torch.Size, dict[tuple[torch.Size, torch.Size], list[str]]]:
    """The size of the last map, and the strided layers under the sizes of their input and output."""
    layers = defaultdict(list)

    def note(path: str, module: nn.Module, inputs: Any, output: Tensor) -> None:
        if inputs[0].shape[2:] != output.shape[2:]:
            layers[inputs[0].shape[2:], output.shape[2:]].append(path)

    with ExitStack() as hooks:
        for path, module in network.named_modules():
            if isinstance(module, (nn.Conv2d, *_POOLS)) and to_2tuple(module.stride) == (2, 2):
                hooks.enter_context(module.register_forward_hook(partial(note, path)))
        return run().shape[2:], layers


def _remove_strides(network: nn.Module, paths: Iterable[str]) -> None:
    for path in paths:
        module = network.get_submodule(path)
        if isinstance(module, nn.Conv2d):
            module.stride = (1, 1)
        elif isinstance(module, _POOLS):  # how the "d", "t" and anti-aliased ResNets stride
            network.set_submodule(path, nn.Identity())
