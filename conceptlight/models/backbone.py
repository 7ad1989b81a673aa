"""Backbones: networks that turn images into feature maps."""

import json
import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor, nn

from conceptlight.encoders.choice import names_an_encoder
from conceptlight.errors import InputError, did_you_mean, first_line
from conceptlight.models.loading_errors import remedy_for
from conceptlight.models.own_network import create_own_network, tried_out
from conceptlight.models.weights import load_exactly, load_weights, read_tensors

TIMMS_KEYS = ("name", "pretrained", "unstrided_stages", "options")

_IMAGENET = {"input_size": (3, 224, 224), "mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}
_OPTIONS_OF_WEIGHTS = ("checkpoint_path", "cache_dir", "pretrained_cfg", "pretrained_cfg_overlay")


@dataclass(frozen=True)
class BackboneSettings:
    """The network that makes the feature maps.

    Args:
        name: A timm model that ends in a feature map, with the tag of its weights, which is fine-tuned. Or a vision
            transformer, such as facebook/dinov2-small, which stays frozen under an adapter.
        pretrained: Start from the tag's weights on the Hugging Face hub, instead of random ones.
        unstrided_stages: How many of the last stages get stride 1. Each doubles the side of the maps. By default 1 for
            ResNets and 0 for other networks.
        options: Further arguments of timm.create_model, or for the library that builds the vision transformer.
        weights: A safetensors or torch file to start from, in place of the hub's or random weights.
        pixel_mean: Of red, green and blue from 0 to 1, which is subtracted. By default that of the pretraining.
        pixel_std: What the three are then divided by.
        class_path: A torch.nn.Module of your own, as my_file.MyNet, from normalised pixels to maps [B, F, H, W]. It
            takes the place of name, pretrained, unstrided_stages and options.
        init_args: Its keyword arguments.
    """

    name: str = "resnet18.a1_in1k"
    pretrained: bool = True
    unstrided_stages: int | None = None
    options: dict[str, Any] = field(default_factory=dict)
    weights: Path | None = None
    class_path: str | None = None
    init_args: dict[str, Any] = field(default_factory=dict)
    pixel_mean: list[float] | None = None
    pixel_std: list[float] | None = None

    def __post_init__(self) -> None:
        import timm  # Only where it is used, since it takes seconds that `predict` can do without.

        for key, values, least in (("mean", self.pixel_mean, 0), ("std", self.pixel_std, math.ulp(0))):
            if values is not None and (len(values) != 3 or not all(least <= each <= 1 for each in values)):
                raise InputError(
                    f"backbone.pixel_{key} must be three numbers between 0 and 1, such as {[*_IMAGENET[key]]}, "
                    f"not {values}."
                )
        if self.class_path is not None:
            object.__setattr__(self, "name", self.class_path)
            try:
                json.dumps(self.init_args)
            except TypeError as error:
                raise InputError(f"backbone.init_args are stored as JSON: {error}. Put it in quotes.") from error
            return
        if self.init_args:
            raise InputError("backbone.init_args needs backbone.class_path. For a timm model, use backbone.options.")
        if not 0 <= (self.unstrided_stages or 0) <= 3:
            raise InputError(f"backbone.unstrided_stages must be 0, 1, 2 or 3, not {self.unstrided_stages}.")
        if self.options.get("in_chans", 3) != 3:
            raise InputError("backbone.options.in_chans must be 3: every image, also a grey one, is read as RGB.")
        for option in ("aux_logits", "features_only", "num_classes"):
            if self.options.get(option):
                raise InputError(f"backbone.options.{option} has no use: only the last feature map is read. Remove it.")
        if self.is_frozen:
            self._check_frozen()
        elif not timm.is_model(self.name):
            hint = did_you_mean(self.name, timm.list_models()) or " Try resnet18.a1_in1k."
            if longer := timm.list_models(f"{self.name}_*"):
                hint = f" Did you mean {longer[0]!r}?"
            raise InputError(f"backbone.name: timm has no model {self.name!r}.{hint}")

    def _check_frozen(self) -> None:
        if self.unstrided_stages:
            raise InputError(
                f"backbone.unstrided_stages has no effect on the vision transformer {self.name!r}. Set it to null. "
                "For finer maps, raise data.image_size."
            )
        if self.weights:
            raise InputError(
                f"backbone.weights is for networks that are fine-tuned, and {self.name!r} stays frozen. Set it to "
                "null, and give the folder of a Hugging Face model as backbone.name."
            )

    @property
    def is_frozen(self) -> bool:
        return self.class_path is None and names_an_encoder(self.name)

    @property
    def n_unstrided(self) -> int:
        import timm

        if self.class_path is not None or self.is_frozen:
            return 0
        if self.unstrided_stages is None:
            return int(timm.models.is_model_in_modules(self.name, ["resnet"]))
        return self.unstrided_stages

    def untrained(self) -> Self:
        """The same architecture, which needs no file and no network."""
        options = architecture_options(self.options)
        return replace(self, pretrained=False, unstrided_stages=self.n_unstrided, options=options, weights=None)


class Backbone(nn.Module):
    """A timm model up to its last map, or the user's network. It normalises its input, so data need not know it.

    Args:
        image_size: The height and width that it must take. By default, those of its pretraining.
        network: An instance of `settings.class_path`, to use in place of a new one.
    """

    pixel_mean: Tensor
    pixel_std: Tensor

    def __init__(
        self, settings: BackboneSettings, image_size: tuple[int, int] | None = None, network: nn.Module | None = None
    ) -> None:
        super().__init__()
        self.settings = settings
        own = settings.class_path
        if network is None:
            network = (
                create_network(settings, image_size) if own is None else create_own_network(own, settings.init_args)
            )
        self.network: Any = network
        given: Any = _IMAGENET if own else self.network.pretrained_cfg
        self.image_size: tuple[int, int] = image_size or tuple(given["input_size"][1:])
        mean, std = settings.pixel_mean or given["mean"], settings.pixel_std or given["std"]
        self.register_buffer("pixel_mean", torch.tensor(mean, dtype=torch.float32).view(3, 1, 1))
        self.register_buffer("pixel_std", torch.tensor(std, dtype=torch.float32).view(3, 1, 1))
        self.is_nhwc = False
        self.to(next(network.parameters(), self.pixel_mean).device)  # A user's network may be on a GPU already.

        with in_eval_mode(self), torch.enable_grad():
            blank = torch.zeros(1, 3, *self.image_size, dtype=torch.uint8, device=self.pixel_mean.device)
            output = tried_out(self.network, self._pixels(blank), own) if own else self._adapt_timms(blank)
        self.n_features: int = output.shape[3 if self.is_nhwc else 1]
        # What is left of the head gets no gradient, and DDP would wait for one.
        used = _parameters_behind(output)
        for parameter in self.parameters():
            if id(parameter) not in used:
                parameter.requires_grad_(False)
        if settings.weights and own:
            source, remedy = f"backbone.weights: {settings.weights}", f"Save the state_dict() of {own}."
            load_exactly(self.network, read_tensors(settings.weights), source, remedy)
        elif settings.weights:
            load_weights(self.network, settings.weights)

    def forward(self, images: Tensor, channels: Tensor | None = None) -> Tensor:
        """uint8 images [B, 3, height, width] to maps [B, n_features or those `channels`, H, W]."""
        maps = self.network(self._pixels(images)) if self.settings.class_path else self._timms_features(images)
        maps = maps.permute(0, 3, 1, 2) if self.is_nhwc else maps
        return maps if channels is None else maps.index_select(1, channels)

    def norm_after_pooling(self) -> nn.Module:
        """A copy of the layer norm that heads such as ConvNeXt's apply to the means [B, F], or else the identity."""
        theirs = getattr(getattr(self.network, "head", None), "norm", None)
        if self.settings.class_path or not isinstance(theirs, nn.LayerNorm):
            return nn.Identity()
        if theirs.normalized_shape != (self.n_features,):
            return nn.Identity()
        norm = nn.LayerNorm(self.n_features, theirs.eps, bias=theirs.bias is not None)
        norm.load_state_dict(theirs.state_dict())
        return norm

    def _pixels(self, images: Tensor) -> Tensor:
        # Channels-last is faster, but breaks the `view` calls that a user's network may well have.
        layout = torch.contiguous_format if self.settings.class_path else torch.channels_last
        return ((images / 255 - self.pixel_mean) / self.pixel_std).contiguous(memory_format=layout)

    def _timms_features(self, images: Tensor) -> Tensor:
        return self.network.forward_features(self._pixels(images))

    def _adapt_timms(self, blank: Tensor) -> Tensor:
        """Set the layout and the strides. Returns the network's output from before."""
        from conceptlight.models import strides

        self.to(memory_format=torch.channels_last)
        output, width = self._try_out(blank), self.network.num_features
        self.is_nhwc = (
            getattr(self.network, "output_fmt", None) == "NHWC" or output.shape[1] != width == output.shape[3]
        )
        if self.settings.n_unstrided:
            strides.unstride(self.network, self.settings.n_unstrided, lambda: self(blank), self.settings.name)
        return output

    def _try_out(self, images: Tensor) -> Tensor:
        name = self.settings.name
        try:
            output = self._timms_features(images)
        except Exception as error:  # Models refuse a size with assertions and errors of any kind.
            raise InputError(
                f"The backbone {name!r} cannot take images of {_size(self.image_size)} ({first_line(error)}). "
                f"Change data.image_size: it was made for {_size(self.network.pretrained_cfg['input_size'])}."
            ) from error
        if not isinstance(output, Tensor) or output.ndim != 4:
            raise InputError(
                f"backbone.name: {name!r} does not end in a feature map, which a QPM needs. "
                "Try resnet18.a1_in1k, convnext_tiny, swin_tiny_patch4_window7_224 or facebook/dinov2-small."
            )
        return output


def architecture_options(options: dict[str, Any]) -> dict[str, Any]:
    """Without timm's arguments that name files of weights, which a stored model must neither need nor open."""
    return {key: value for key, value in options.items() if key not in _OPTIONS_OF_WEIGHTS}


def create_network(settings: BackboneSettings, image_size: tuple[int, int] | None, n_classes: int | None = 0) -> Any:
    """timm's model, with the hub's weights if they are asked for. For `n_classes` None it keeps its classifier."""
    import timm

    from_hub = settings.pretrained and not settings.weights
    options: dict[str, Any] = settings.options | {"num_classes": n_classes}
    suspects = "backbone.name, backbone.options"
    try:
        given = timm.models.get_pretrained_cfg(settings.name)
        if given and given.fixed_input_size and image_size and image_size != given.input_size[1:]:
            options.setdefault("img_size", image_size[0] if image_size[0] == image_size[1] else image_size)
            suspects += f", data.image_size (it was made for {_size(given.input_size)})"
        return timm.create_model(settings.name, pretrained=from_hub, **options)
    except Exception as error:  # timm, the hub client and its HTTP library share no base class.
        offline = (
            "Or run `prepare` where there is one, name a local file with --backbone.weights, "
            "or start from random weights with --backbone.pretrained false."
        )
        raise InputError(
            f"Cannot build the backbone {settings.name!r}: {first_line(error)}\n{remedy_for(error, suspects, offline)}"
        ) from error


@contextmanager
def in_eval_mode(module: nn.Module) -> Iterator[None]:
    """Each layer gets its own mode back, since a user may have put some of them in eval mode for good."""
    modes = {each: each.training for each in module.modules()}
    module.eval()
    try:
        yield
    finally:
        for each, mode in modes.items():
            each.training = mode


def _size(shape: tuple[int, ...]) -> str:
    return f"{shape[-2]} x {shape[-1]}"


def _parameters_behind(output: Tensor) -> set[int]:
    """The ids of the tensors that a backward pass would reach."""
    seen: set[Any] = {None}
    waiting: list[Any] = [output.grad_fn]
    while waiting:
        if (node := waiting.pop()) not in seen:
            seen.add(node)
            waiting += [earlier for earlier, _ in node.next_functions]
    return {id(node.variable) for node in seen if hasattr(node, "variable")}
