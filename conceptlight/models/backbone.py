"""Backbones: networks that turn images into feature maps."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

import timm
import torch
from timm.layers import BlurPool2d
from timm.models.resnet import ResNet
from torch import Tensor, nn

from conceptlight.errors import InputError, did_you_mean

_OPTIONS_OF_WEIGHTS = ("checkpoint_path", "cache_dir", "pretrained_cfg", "pretrained_cfg_overlay")


@dataclass(frozen=True)
class BackboneSettings:
    """The network that makes the feature maps.

    Args:
        name: A timm ResNet, with the tag of its weights.
        pretrained: Start from the tag's weights on the Hugging Face hub, instead of random ones.
        unstrided_stages: How many of the last stages get stride 1. Each doubles the side of the maps.
        options: Further arguments of timm.create_model.
    """

    name: str = "resnet18.a1_in1k"
    pretrained: bool = True
    unstrided_stages: int = 1
    options: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not 0 <= self.unstrided_stages <= 3:
            raise InputError(f"backbone.unstrided_stages must be 0, 1, 2 or 3, not {self.unstrided_stages}.")
        if self.options.get("in_chans", 3) != 3:
            raise InputError("backbone.options.in_chans must be 3: every image, also a grey one, is read as RGB.")
        if not timm.is_model(self.name):
            hint = did_you_mean(self.name, timm.list_models(module="resnet")) or " Try resnet18.a1_in1k."
            raise InputError(f"backbone.name: timm has no model {self.name!r}.{hint}")

    def untrained(self) -> Self:
        """The same architecture, which needs no file and no network."""
        return replace(self, pretrained=False, options=architecture_options(self.options))


class Backbone(nn.Module):
    """A timm ResNet without its classifier. It normalises its own input, so data need not know the network."""

    pixel_mean: Tensor
    pixel_std: Tensor

    def __init__(self, settings: BackboneSettings) -> None:
        super().__init__()
        self.settings = settings
        self.network = _create_resnet(settings)
        self.n_features: int = self.network.num_features
        stages = [self.network.get_submodule(f"layer{number}") for number in (4, 3, 2)]
        for stage in stages[: settings.unstrided_stages]:
            _remove_stride(stage)
        statistics: Any = self.network.pretrained_cfg
        self.register_buffer("pixel_mean", torch.tensor(statistics["mean"]).view(3, 1, 1))
        self.register_buffer("pixel_std", torch.tensor(statistics["std"]).view(3, 1, 1))
        self.to(memory_format=torch.channels_last)

    def forward(self, images: Tensor) -> Tensor:
        """uint8 images [B, 3, height, width] to maps [B, n_features, H, W]."""
        pixels = (images / 255 - self.pixel_mean) / self.pixel_std
        return self.network.forward_features(pixels.contiguous(memory_format=torch.channels_last))


def architecture_options(options: dict[str, Any]) -> dict[str, Any]:
    """Without timm's arguments that name files of weights, which a stored model must neither need nor open."""
    return {key: value for key, value in options.items() if key not in _OPTIONS_OF_WEIGHTS}


def _create_resnet(settings: BackboneSettings) -> ResNet:
    if not timm.models.is_model_in_modules(settings.name, ["resnet"]):
        raise InputError(f"backbone.name: {settings.name!r} is not one of timm's ResNets. Try resnet18.a1_in1k.")
    try:
        network = timm.create_model(settings.name, pretrained=settings.pretrained, num_classes=0, **settings.options)
    except Exception as error:  # timm, the hub client and its HTTP library share no base class.
        reason = str(error).strip().partition("\n")[0]
        raise InputError(
            f"Cannot build the backbone {settings.name!r}: {reason}\n"
            "Check backbone.name, backbone.options and the connection to huggingface.co, "
            "or start from random weights with --backbone.pretrained false."
        ) from error
    assert isinstance(network, ResNet)
    return network


def _remove_stride(stage: nn.Module) -> None:
    """Keep a stage's resolution, without dilation: the weights stay as they are."""
    for name, module in list(stage.named_modules()):
        if isinstance(module, nn.Conv2d):
            module.stride = (1, 1)
        elif isinstance(module, nn.AvgPool2d | BlurPool2d):  # how the "d", "t" and anti-aliased variants stride
            stage.set_submodule(name, nn.Identity())
