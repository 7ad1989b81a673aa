"""A checkpoint as QPM's authors save them, and their forward pass written out."""

import torch
from torch.nn import functional
from torchvision.models.resnet import BasicBlock, ResNet

ASSIGNMENT = torch.tensor([[1, 1, 0, 0], [1, 0, 1, 0], [1, 0, 0, 1], [0, 1, 1, 0], [0, 1, 0, 1], [0, 0, 1, 1]]).float()


def authors_state(block=BasicBlock, depths=(1, 1, 1, 1)):
    """torchvision's ResNet without `fc`, and the head under the names that their code gives it."""
    torch.manual_seed(0)
    state = {key: value for key, value in ResNet(block, list(depths)).state_dict().items() if not key.startswith("fc.")}
    for value in state.values():
        if value.ndim == 1:
            value.add_(0.2 * torch.rand_like(value))
    return state | {
        "linear.selection": torch.tensor([300, 7, 511, 42]),
        "linear.mean": torch.rand(4),
        "linear.std": torch.rand(4) + 0.5,
        "linear.layer.weight": ASSIGNMENT,
    }


def authors_logits(state, pixels, reduced_strides=True):
    def layer(x, conv, norm, stride=1):
        weight = state[f"{conv}.weight"]
        x = functional.conv2d(x, weight, stride=stride, padding=weight.shape[-1] // 2)
        return functional.batch_norm(
            x, *(state[f"{norm}.{k}"] for k in ("running_mean", "running_var", "weight", "bias"))
        )

    x = functional.max_pool2d(layer(pixels, "conv1", "bn1", 2).relu(), 3, 2, 1)
    strided = ("layer2.0",) if reduced_strides else ("layer2.0", "layer3.0", "layer4.0")
    for block in [key.removesuffix(".conv1.weight") for key in state if key.endswith(".conv1.weight")]:
        stride, y = 1 + (block in strided), x
        strides = [1, stride, 1] if f"{block}.conv3.weight" in state else [stride, 1]
        for i, each in enumerate(strides, start=1):
            y = layer(y.relu() if i > 1 else y, f"{block}.conv{i}", f"{block}.bn{i}", each)
        if f"{block}.downsample.0.weight" in state:
            x = layer(x, f"{block}.downsample.0", f"{block}.downsample.1", stride)
        x = (x + y).relu()
    means = x[:, state["linear.selection"]].mean(dim=(2, 3))
    return (means - state["linear.mean"]) / state["linear.std"].clamp(min=1e-6) @ state["linear.layer.weight"].T
