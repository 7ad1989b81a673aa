"""A network from the user's own file, in place of timm's."""

import inspect
from typing import Any

from torch import Tensor, nn

from conceptlight.errors import InputError
from conceptlight.io.plugins import import_class, told


def create_own_network(class_path: str, init_args: dict[str, Any]) -> nn.Module:
    kind = import_class(class_path, "backbone.class_path")
    if not (inspect.isclass(kind) and issubclass(kind, nn.Module)):
        raise InputError(f"backbone.class_path: {class_path} is not a subclass of torch.nn.Module. Make it one.")
    try:
        return kind(**init_args)
    except Exception as error:  # The user's code may raise anything.
        raise InputError(
            f"Cannot build the backbone {class_path}: {told(error)}. Check backbone.init_args and the class."
        ) from error


def tried_out(network: nn.Module, pixels: Tensor, class_path: str) -> Tensor:
    """The maps of some images, if they are what the stages need."""
    try:
        maps = network(pixels)
    except Exception as error:
        raise InputError(
            f"The backbone {class_path} fails on pixels of shape {list(pixels.shape)} with {told(error)}. "
            "Mend it, or change data.image_size."
        ) from error
    if not isinstance(maps, Tensor) or maps.ndim != 4 or len(maps) != len(pixels):
        given = f"shape {list(maps.shape)}" if isinstance(maps, Tensor) else f"a {type(maps).__name__}"
        raise InputError(
            f"backbone.class_path: {class_path} gives {given} for {len(pixels)} image, and a QPM needs a feature map "
            "[B, F, H, W]. Return the last map, before any pooling."
        )
    if not maps.requires_grad:
        raise InputError(
            f"backbone.class_path: the maps of {class_path} depend on no trainable parameter, and fine-tuning trains "
            "nothing else. Leave its last layer unfrozen."
        )
    return maps
