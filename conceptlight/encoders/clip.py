"""open_clip's models: the image tower as an encoder, and the text tower for concepts."""

import logging
from collections.abc import Sequence
from typing import Any, Self

import open_clip
import torch
from open_clip.transform import PreprocessCfg, image_transform_v2
from open_clip.transformer import VisionTransformer
from torch import Tensor

from conceptlight.encoders.base import Blueprint, ImageEncoder, check_size, recording_attention
from conceptlight.encoders.similarity import Towers
from conceptlight.encoders.text import TextEncoder

_NO_TEXT_TOWER = {"vocab_size": 1, "context_length": 1, "width": 1, "heads": 1, "layers": 1}


class OpenClipEncoder(ImageEncoder):
    def __init__(self, blueprint: Blueprint, network: Any) -> None:
        super().__init__(blueprint, network, network.transformer.width)
        for block in network.transformer.resblocks:
            block.attn.use_sdpa = False

    @classmethod
    def named(cls, name: str, pretrained: bool, options: dict[str, Any], size: tuple[int, int]) -> Self:
        if "vision_cfg" in options:  # It would overrule the forced size.
            options = options | {"vision_cfg": options["vision_cfg"] | {"image_size": size}}
        network = _create(name, pretrained, force_image_size=size, **options).visual
        if not isinstance(network, VisionTransformer) or network.attn_pool is not None:
            raise ValueError("its image tower is not a ViT with a CLS token")
        check_size(size, network.patch_size[0])
        config = open_clip.get_model_config(_model_and_tag(name)[0]) | options
        architecture = {
            "embed_dim": config["embed_dim"],
            "vision_cfg": config["vision_cfg"] | {"image_size": size},
            "quick_gelu": bool(config.get("quick_gelu") or config.get("force_quick_gelu")),
        }
        own = (network.preprocess_cfg[key] for key in ("mean", "std", "interpolation"))
        # Built again from the blueprint, so that the encoder that trains is surely the one that `load` will build.
        encoder = cls.untrained(Blueprint("open_clip", architecture, size, network.patch_size[0], *own))
        encoder.network.load_state_dict(network.state_dict())
        return encoder

    @classmethod
    def untrained(cls, blueprint: Blueprint) -> Self:
        return cls(blueprint, open_clip.CLIP(text_cfg=_NO_TEXT_TOWER, **blueprint.architecture).visual)

    def _run(self, pixels: Tensor) -> tuple[Tensor, Sequence[Tensor]]:
        blocks = self.network.transformer.resblocks
        with recording_attention([block.attn.attn_drop for block in blocks]) as attentions:
            last = self.network.forward_intermediates(
                pixels, 1, normalize_intermediates=True, output_fmt="NLC", output_extra_tokens=True
            )
        return torch.cat([*last["image_intermediates_prefix"], *last["image_intermediates"]], dim=1), attentions


class OpenClipTextEncoder(TextEncoder):
    def __init__(self, name: str, pretrained: bool, options: dict[str, Any]) -> None:
        self.model = _create(name, pretrained, **options).eval()
        self._tokenizer = open_clip.get_tokenizer(_model_and_tag(name)[0])
        self.room = self._tokenizer.context_length - len(self._tokenizer.encode("", add_special_tokens=True))
        # CLIP's own tokenizer knows every byte. Other models wrap one from transformers.
        self.unknown = getattr(getattr(self._tokenizer, "tokenizer", None), "unk_token_id", None)

    def tokens(self, text: str) -> list[int]:
        return self._tokenizer.encode(text, add_special_tokens=False)

    def _run(self, texts: list[str]) -> Tensor:
        return self.model.encode_text(self._tokenizer(texts).to(next(self.model.parameters()).device))


def towers(name: str, device: torch.device) -> Towers:
    text_encoder = OpenClipTextEncoder(name, pretrained=True, options={})
    model = text_encoder.model.to(device)
    transform = image_transform_v2(PreprocessCfg(**model.visual.preprocess_cfg), is_train=False)
    return Towers(text_encoder, lambda images: model.encode_image(torch.stack([*map(transform, images)]).to(device)))


def _model_and_tag(name: str) -> tuple[str, str | None]:
    model, _, tag = (name, "", "") if name.startswith(("hf-hub:", "local-dir:")) else name.partition(".")
    return model, tag or None


def _create(name: str, pretrained: bool, **options: Any) -> Any:
    model, tag = _model_and_tag(name)
    if pretrained and tag is None and ":" not in model:
        tags = open_clip.list_pretrained_tags_by_model(model)
        raise ValueError(f"the name needs the tag of its weights after a dot, one of {', '.join(tags)}")
    if pretrained and tag and open_clip.get_pretrained_cfg(model, tag).get("quick_gelu") and "quickgelu" not in model:
        raise ValueError(f"these weights were trained as {model}-quickgelu.{tag}")
    if not pretrained:
        logging.disable(logging.WARNING)  # It would warn of the random weights that were asked for.
    try:
        return open_clip.create_model(
            model, tag if pretrained else None, load_weights=pretrained, require_pretrained=pretrained, **options
        )
    finally:
        logging.disable(logging.NOTSET)
