"""timm's vision transformers, such as DINOv2 and MAE."""

from collections.abc import Sequence
from typing import Any, Self

import timm
from timm.models.vision_transformer import VisionTransformer
from torch import Tensor

from conceptlight.encoders.base import Blueprint, ImageEncoder, check_size, recording_attention
from conceptlight.models.backbone import architecture_options


class TimmEncoder(ImageEncoder):
    def __init__(self, blueprint: Blueprint, network: Any) -> None:
        super().__init__(blueprint, network, network.embed_dim)
        for block in network.blocks:
            block.attn.fused_attn = False

    @classmethod
    def named(cls, name: str, pretrained: bool, options: dict[str, Any], size: tuple[int, int]) -> Self:
        if not timm.models.is_model_in_modules(name, ["vision_transformer", "deit"]):
            raise ValueError("it is not one of timm's plain vision transformers")
        network: Any = timm.create_model(name, pretrained=pretrained, img_size=size, num_classes=0, **options)
        if not isinstance(network, VisionTransformer) or network.cls_token is None:
            raise ValueError("it has no CLS token")
        patch_size, given = network.patch_embed.patch_size[0], timm.data.resolve_model_data_config(network)
        check_size(size, patch_size)
        architecture = {"name": name, "options": architecture_options(options)}
        blueprint = Blueprint(
            "timm", architecture, size, patch_size, given["mean"], given["std"], given["interpolation"]
        )
        return cls(blueprint, network)

    @classmethod
    def untrained(cls, blueprint: Blueprint) -> Self:
        name, options = blueprint.architecture["name"], architecture_options(blueprint.architecture["options"])
        return cls(blueprint, timm.create_model(name, img_size=tuple(blueprint.size), num_classes=0, **options))

    def _run(self, pixels: Tensor) -> tuple[Tensor, Sequence[Tensor]]:
        with recording_attention([block.attn.attn_drop for block in self.network.blocks]) as attentions:
            # Models that pool their patches have the final norm in `fc_norm`, and the others none there.
            return self.network.fc_norm(self.network.forward_features(pixels)), attentions
