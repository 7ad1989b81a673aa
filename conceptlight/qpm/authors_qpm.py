"""The state dict that QPM's public code (github.com/ThomasNorr/QPM) saves after fine-tuning."""

import re
from pathlib import Path
from typing import Any

import torch
from timm.models.resnet import BasicBlock, Bottleneck, ResNet
from torch import Tensor, nn

from conceptlight.arrays import Array, checked, checked_labels
from conceptlight.errors import InputError
from conceptlight.io.images import FilePath
from conceptlight.models import strides
from conceptlight.models.weights import load_exactly, read_tensors, unwrapped

_HEAD = ("linear.selection", "linear.layer.weight", "linear.mean", "linear.std")
_LEAST_STD = 1e-6  # Their forward pass clamps it so.
_REMEDY = "Name the qpm_<K>_<m>_FinetunedModel.pth of a ResNet-18, -34 or -50."


class _StandardisedMaps(nn.Module):
    """Pixels to the maps [B, K, H, W] whose spatial means the classes sum."""

    selected: Tensor
    mean: Tensor
    std: Tensor

    def __init__(self, resnet: ResNet, selected: Array, mean: Array, std: Array) -> None:
        super().__init__()
        self.resnet = resnet
        self.register_buffer("selected", torch.from_numpy(selected))
        self.register_buffer("mean", torch.from_numpy(mean).view(-1, 1, 1))
        self.register_buffer("std", torch.from_numpy(std).clamp_min(_LEAST_STD).view(-1, 1, 1))

    def forward(self, pixels: Tensor) -> Tensor:
        return (self.resnet.forward_features(pixels)[:, self.selected] - self.mean) / self.std


def read_authors_qpm(path: FilePath, *, reduced_strides: bool = True) -> tuple[nn.Module, Array]:
    """The backbone, on the CPU and in eval mode, and the assignment (bool [C, K]) that `split_qpm` takes.

    The backbone takes pixels as the authors' loaders give them, and returns the K selected maps, standardised.

    Args:
        reduced_strides: Their option of that name, which the file does not record: stride 1 in the last two stages.
    """
    state = unwrapped(read_tensors(Path(path), "read_authors_qpm"))
    if missing := [key for key in _HEAD if key not in state]:
        found = "holds their dense model" if "linear.weight" in state else f"has no {missing[0]}"
        raise InputError(f"{path} {found}, so it is not a fine-tuned QPM of the authors' code. {_REMEDY}")
    selection, weight, mean, std = (state.pop(key) for key in _HEAD)
    if state.pop("linear.layer.bias", torch.zeros(1)).any() or not ((weight == 0) | (weight == 1)).all():
        raise InputError(f"{path} has a bias or weights other than 0 and 1, as Q-SENN and SLDD do. {_REMEDY}")

    resnet = _resnet(state, path)
    assignment = checked(f"{path}: linear.layer.weight", weight, (None, None), bool)
    n_selected = assignment.shape[1]
    backbone = _StandardisedMaps(
        resnet,
        checked_labels(f"{path}: linear.selection", selection, n_selected, resnet.num_features),
        checked(f"{path}: linear.mean", mean.float(), (n_selected,)),
        checked(f"{path}: linear.std", std.float(), (n_selected,)),
    )
    if reduced_strides:
        strides.unstride(resnet, 2, lambda: backbone(torch.zeros(1, 3, 64, 64)), "resnet")
    return backbone.eval(), assignment


def _resnet(state: dict[str, Tensor], path: FilePath) -> ResNet:
    """Their layers have the names of torchvision's and timm's, and those tell the depth."""
    depths = [sum(bool(re.fullmatch(rf"layer{stage}\.\d+\.conv1\.weight", key)) for key in state) for stage in "1234"]
    if not all(depths):
        raise InputError(f"{path} holds no ResNet: it has no layer{depths.index(0) + 1}. {_REMEDY}")
    with torch.random.fork_rng(devices=[]):  # Reading a file must not move the caller's random numbers.
        block: Any = Bottleneck if "layer1.0.conv3.weight" in state else BasicBlock
        resnet = ResNet(block, tuple(depths), num_classes=0)
    load_exactly(resnet, state, str(path), _REMEDY)
    return resnet
