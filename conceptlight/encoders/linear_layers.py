"""Quicker linear layers for a frozen encoder on a CPU, where they are nine tenths of its arithmetic."""

from collections.abc import Callable
from functools import cache

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import wrap_torch_function

LEAST_WIDTH = 128
"""A narrower layer spends its time on being called, and no kernel helps it."""

_LARGEST_WEIGHT = 63  # Without VNNI instructions, two products are summed in 16 bits, which larger weights overflow.
_LARGEST_INPUT = 255


@cache
def has_onednn() -> bool:
    return torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")


@cache
def _onednn_beats_mkl() -> bool:
    """torch multiplies fp32 matrices with Intel's MKL, which leaves half of an AMD processor idle."""
    return has_onednn() and hasattr(torch.cpu, "get_capabilities") and "AMD" in torch.cpu.get_capabilities()["cpu_name"]


@wrap_torch_function(lambda inputs, weight, bias: (inputs,))
def quick_linear(inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """`functional.linear`, in the same precision."""
    is_plain = inputs.device.type == "cpu" and inputs.dtype == weight.dtype == torch.float32
    if is_plain and not (torch.is_autocast_enabled("cpu") or torch.is_grad_enabled()) and _onednn_beats_mkl():
        return torch.ops.mkldnn._linear_pointwise(inputs, weight, bias, "none", [], "")
    return functional.linear(inputs, weight, bias)


class QuickLinear(nn.Linear):
    """It shares the parameters of `layer`, under the same names."""

    def __init__(self, layer: nn.Linear) -> None:
        super().__init__(layer.in_features, layer.out_features, device="meta")
        self.weight, self.bias = layer.weight, layer.bias

    def forward(self, inputs: Tensor) -> Tensor:
        return (
            super().forward(inputs) if torch.compiler.is_exporting() else quick_linear(inputs, self.weight, self.bias)
        )


class Int8Linear(nn.Module):
    """`layer` in integers, with a scale for each output channel and for each token, so the batch has no say."""

    def __init__(self, layer: nn.Linear) -> None:
        super().__init__()
        self.weight, self.bias = layer.weight, layer.bias  # Some libraries read them.
        self.steps = layer.weight.abs().amax(dim=1).clamp_min(1e-12) / _LARGEST_WEIGHT
        rounded = (layer.weight / self.steps[:, None]).round()
        self.packed = torch.ops.onednn.qlinear_prepack(rounded.to(torch.int8), None)
        bias = torch.zeros_like(self.steps) if layer.bias is None else layer.bias
        self.offsets = torch.stack([rounded.sum(dim=1) * self.steps, bias])

    def forward(self, inputs: Tensor) -> Tensor:
        return int8_linear(inputs, self)


@wrap_torch_function(lambda inputs, layer: (inputs,))
def int8_linear(inputs: Tensor, layer: Int8Linear) -> Tensor:
    tokens = inputs.flatten(0, -2)
    low = tokens.amin(dim=1, keepdim=True)
    step = (tokens.amax(dim=1, keepdim=True) - low).clamp_min(1e-12) / _LARGEST_INPUT
    # The cast rounds down, so half a step is added. Each token is then (integer - zero) * step.
    zero = (-low / step).round()
    integers = (tokens / step).add_(zero + 0.5).clamp_(0, _LARGEST_INPUT).to(torch.uint8)
    weights = layer.packed, layer.steps, torch.zeros(1, dtype=torch.long)
    sums = torch.ops.onednn.qlinear_pointwise(integers, 1.0, 0, *weights, None, 1.0, 0, torch.float32, "none", [], "")
    factors = torch.cat([-zero * step, torch.ones_like(step)], dim=1)
    return sums.mul_(step).addmm_(factors, layer.offsets).unflatten(0, inputs.shape[:-1])


def replace_linear_layers(blocks: nn.Module, replacement: Callable[[nn.Linear], nn.Module]) -> None:
    for parent in list(blocks.modules()):
        for name, layer in parent.named_children():
            if type(layer) in (nn.Linear, QuickLinear) and min(layer.weight.shape) >= LEAST_WIDTH:  # type: ignore[arg-type]
                setattr(parent, name, replacement(layer))  # type: ignore[arg-type]
