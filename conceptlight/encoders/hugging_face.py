"""Models of the transformers library: ViT, DINOv2, MAE, CLIP and SigLIP for images, and text encoders."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from copy import copy
from pathlib import Path
from typing import Any, Self

import torch
import transformers
from PIL import Image
from torch import Tensor
from transformers import AutoConfig, AutoImageProcessor, AutoModel, AutoTokenizer
from transformers.utils import cached_file

from conceptlight.encoders.base import Blueprint, ImageEncoder, check_size
from conceptlight.encoders.siglip import through_the_head
from conceptlight.encoders.similarity import Towers
from conceptlight.encoders.text import TextEncoder
from conceptlight.errors import InputError
from conceptlight.io.images import Preprocessing

_WITH_CLS_TOKEN = (
    "vit",
    "deit",
    "vit_mae",
    "vit_msn",
    "dinov2",
    "dinov2_with_registers",
    "dinov3_vit",
    "clip_vision_model",
)
_SIGLIP = "siglip_vision_model"  # Also SigLIP 2, except its NaFlex models.
_SIGLIP_TEXT = "siglip_text_model"
_KINDS = (*_WITH_CLS_TOKEN, _SIGLIP)
_NEED_TELLING_OF_THE_SIZE = ("vit", "deit", "vit_mae", "vit_msn", "clip_vision_model", _SIGLIP)
_NOT_ARCHITECTURE = ("_name_or_path", "transformers_version", "id2label", "label2id", "architectures", "dtype")


class HuggingFaceEncoder(ImageEncoder):
    @classmethod
    def named(cls, name: str, pretrained: bool, options: dict[str, Any], size: tuple[int, int]) -> Self:
        with quietly():
            config = AutoConfig.from_pretrained(name, trust_remote_code=False, **options)
            config = getattr(config, "vision_config", config)
            if config.model_type not in _KINDS:
                raise ValueError(f"its type is {config.model_type}, and not one of {', '.join(_KINDS)}")
            check_size(size, config.patch_size)
            if config.model_type == "vit_mae":
                config.mask_ratio = 0.0
            own = AutoImageProcessor.from_pretrained(name, trust_remote_code=False, **_where(options))
            network = _load(name, config, pretrained, **_where(options))
        architecture = {key: value for key, value in config.to_dict().items() if key not in _NOT_ARCHITECTURE}
        interpolation = Image.Resampling(own.resample).name.lower()
        blueprint = Blueprint(
            "transformers", architecture, size, config.patch_size, own.image_mean, own.image_std, interpolation
        )
        return cls(blueprint, network, config.hidden_size)

    @classmethod
    def untrained(cls, blueprint: Blueprint) -> Self:
        config = AutoConfig.for_model(**blueprint.architecture)
        return cls(blueprint, _load("", config, pretrained=False), config.hidden_size)

    def _load_from_state_dict(self, state_dict: dict[str, Tensor], prefix: str, *args: Any, **options: Any) -> None:
        """transformers renames its layers from version to version, and only `from_pretrained` knows the old names."""
        start = f"{prefix}network."
        stored = {key.removeprefix(start): value for key, value in state_dict.items() if key.startswith(start)}
        if stored.keys() - self.network.state_dict().keys():
            with quietly():
                renamed, report = type(self.network).from_pretrained(
                    None, config=copy(self.network.config), state_dict=dict(stored), output_loading_info=True
                )
            if report["missing_keys"]:
                raise InputError(
                    f"The encoder was stored by a newer transformers than {transformers.__version__}, which names its "
                    "layers differently. Run `pip install --upgrade transformers`."
                )
            for key in stored:
                del state_dict[start + key]
            state_dict.update(renamed.state_dict(prefix=start))
        super()._load_from_state_dict(state_dict, prefix, *args, **options)

    def _run(self, pixels: Tensor) -> tuple[Tensor, Sequence[Tensor]]:
        kind, options = self.network.config.model_type, dict[str, Any]()
        if kind in _NEED_TELLING_OF_THE_SIZE:
            options["interpolate_pos_encoding"] = True
        if kind == "vit_mae":  # It sorts its patches by this noise, even when it masks none.
            rows, columns = self.blueprint.grid
            options["noise"] = torch.arange(rows * columns, device=pixels.device).expand(len(pixels), -1)
        output = self.network(pixel_values=pixels, output_attentions=True, **options)
        tokens = output.last_hidden_state
        if kind == "clip_vision_model":  # It gives its final norm to CLS alone.
            tokens = getattr(self.network, "vision_model", self.network).post_layernorm(tokens)
        attentions = [attention.mean(dim=1) for attention in output.attentions]
        if kind == _SIGLIP:
            return through_the_head(getattr(self.network, "vision_model", self.network).head, tokens, attentions)
        return tokens, attentions


class HuggingFaceTextEncoder(TextEncoder):
    def __init__(self, name: str, pretrained: bool, options: dict[str, Any]) -> None:
        with quietly():
            config = AutoConfig.from_pretrained(name, trust_remote_code=False, **options).get_text_config()
            self._tokenizer: Any = AutoTokenizer.from_pretrained(name, trust_remote_code=False, **_where(options))
            self._network = _load(name, config, pretrained, **_where(options)).eval()
        self._by_cls = _pools_by_cls(name, **_where(options))
        self._is_siglip = config.model_type == _SIGLIP_TEXT
        limit = self._tokenizer.model_max_length
        if self._is_siglip:
            limit = config.max_position_embeddings
        elif 0 < getattr(config, "max_position_embeddings", 0) < limit:  # The tokenizer need not know the limit.
            limit = config.max_position_embeddings - 2  # RoBERTa and MPNet count positions from 2.
        self.room = limit - self._tokenizer.num_special_tokens_to_add()
        self.unknown = self._tokenizer.unk_token_id

    def tokens(self, text: str) -> list[int]:
        text = text.lower() if self._is_siglip else text
        return self._tokenizer.encode(text, add_special_tokens=False, verbose=False)

    def _run(self, texts: list[str]) -> Tensor:
        if self._is_siglip:  # It was trained on lower case, and reads its answer off the last of its unmasked padding.
            length = self._network.config.max_position_embeddings
            padded = self._tokenizer([*map(str.lower, texts)], padding="max_length", max_length=length)
            return self._network(torch.tensor(padded["input_ids"])).pooler_output
        inputs = self._tokenizer(texts, padding=True, return_tensors="pt")
        output, is_word = self._network(**inputs), inputs["attention_mask"][:, :, None]
        if self._network.config.model_type == "clip_text_model":
            return output.pooler_output
        tokens = output.last_hidden_state
        return tokens[:, 0] if self._by_cls else (tokens * is_word).sum(dim=1) / is_word.sum(dim=1)


def siglip_encoders(name: str) -> tuple[ImageEncoder, TextEncoder]:
    """For images of the size that it was trained on. Any other kind of model is refused."""
    with quietly():
        config = AutoConfig.from_pretrained(name, trust_remote_code=False)
    if config.model_type != "siglip":
        raise ValueError(f"its type is {config.model_type}, and not siglip, as that of google/siglip2-base-patch16-224")
    size = (config.vision_config.image_size,) * 2
    return HuggingFaceEncoder.named(name, True, {}, size), HuggingFaceTextEncoder(name, True, {})


def towers(name: str, device: torch.device) -> Towers:
    encoder, text_encoder = siglip_encoders(name)
    height, width = encoder.to(device).blueprint.size
    resize = Preprocessing(height, width, interpolation=encoder.blueprint.interpolation)
    return Towers(text_encoder, lambda images: encoder(torch.stack([*map(resize, images)]).to(device)).cls)


def _where(options: dict[str, Any]) -> dict[str, Any]:
    """The options that choose the files, and so hold for every one of them. The others change the architecture."""
    return {key: options[key] for key in ("revision", "subfolder", "cache_dir", "local_files_only") if key in options}


def _pools_by_cls(name: str, **where: Any) -> bool:
    """A sentence-transformers model says how it pools. Most take the mean."""
    try:
        path = cached_file(name, "1_Pooling/config.json", **where)
    except OSError:
        return False
    pooling = json.loads(Path(path).read_text(encoding="utf-8")) if path else {}
    return bool(pooling.get("pooling_mode_cls_token")) or pooling.get("pooling_mode") == "cls"


def _load(name: str, config: Any, pretrained: bool, **where: Any) -> Any:
    # Fused attention returns no weights.
    options: dict[str, Any] = {"attn_implementation": "eager", "dtype": torch.float32, "trust_remote_code": False}
    is_auto = config.model_type != _SIGLIP_TEXT  # AutoModel does not know that tower alone.
    if not pretrained:
        return AutoModel.from_config(config, **options) if is_auto else transformers.SiglipTextModel(config)
    kind: Any = AutoModel if is_auto else transformers.SiglipTextModel
    network, report = kind.from_pretrained(name, config=config, output_loading_info=True, **options, **where)
    if missing := sorted(key for key in report["missing_keys"] if not key.startswith("pooler.")):
        raise ValueError(f"its weights lack {missing[0]}")
    if getattr(network, "pooler", None) is not None:  # Unused, and random where a checkpoint has none.
        for parameter in network.pooler.parameters():
            parameter.detach().zero_()
    return network


@contextmanager
def quietly() -> Iterator[None]:
    """It would list the unused weights of a checkpoint's head. Missing ones are an error here."""
    logging = transformers.logging
    verbosity = logging.get_verbosity()
    logging.set_verbosity_error()
    logging.set_tqdm_hook(lambda bar, args, options: bar(*args, **options | {"disable": True}))
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        logging.set_tqdm_hook(None)
