"""The two kinds of backbone that a QPM's stages train: a whole network on images, or an adapter on cached tokens."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import fields, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from conceptlight import distributed
from conceptlight.encoders.base import Tokens
from conceptlight.encoders.choice import ImageEncoderSettings
from conceptlight.errors import InputError
from conceptlight.models.adapter import AdaptedEncoder, Adapter, AdapterSettings, whitening_of
from conceptlight.models.backbone import Backbone, BackboneSettings
from conceptlight.models.codes import check_codes
from conceptlight.models.weights import weights_digest
from conceptlight.qpm.model import QPM
from conceptlight_pipelines.encoding import EncodeSettings, Encoding
from conceptlight_pipelines.qpm.settings import QPMSettings
from conceptlight_pipelines.runner import Context, Stage
from datamodules import ImageDataModule
from datamodules.loaders.augmentation import Augmentation
from datamodules.loaders.encoded import EncodedImages
from lightning_modules.settings import ProbeSettings

log = logging.getLogger("conceptlight")

FROZEN_GROUPS: dict[str, Any] = {"adapter": AdapterSettings, "encode": EncodeSettings, "probe": ProbeSettings}

_WHITENING_IMAGES = 1024
_IMAGES_AT_ONCE = 64


class BackboneKind(ABC):
    """All that the stages do differently for the two."""

    def __init__(self, settings: QPMSettings) -> None:
        self.settings = settings
        self.backbone: BackboneSettings = settings.backbone
        self.data: ImageDataModule = settings.data

    @staticmethod
    def of(settings: QPMSettings) -> "BackboneKind":
        return Frozen(settings) if settings.backbone.is_frozen else FineTuned(settings)

    def first_stages(self) -> list[Stage]:
        """Those before the dense model's."""
        return []

    @property
    @abstractmethod
    def n_features(self) -> int: ...

    @property
    @abstractmethod
    def code_widths(self) -> list[int]:
        """Asking refuses a network that has no activation codes."""

    @abstractmethod
    def check(self) -> None:
        """Refuse what can be refused without the weights."""

    @abstractmethod
    def fingerprints(self) -> dict[str, Any]: ...

    @abstractmethod
    def new(self) -> Backbone | Adapter:
        """What the dense stage starts from. It may download."""

    @abstractmethod
    def untrained(self) -> Backbone | Adapter:
        """To load a stage's weights into."""

    def initialise(self, backbone: Any, context: Context) -> None:  # noqa: B027
        """Give a `new` one what it takes from the training images."""

    @abstractmethod
    def batches(self, context: Context) -> ImageDataModule | EncodedImages: ...

    @abstractmethod
    def inputs(self, context: Context, rows: Sequence[int]) -> Tensor | Tokens:
        """What the backbone takes for these training images. One rank may ask alone, once all had `batches`."""

    def known_codes(self, context: Context) -> tuple[Iterable[Tensor], Sequence[int]] | None:
        """As `split_features` takes them."""
        return None

    def whole(self, qpm: QPM) -> QPM:
        """The trained model as one that takes images."""
        return qpm

    @property
    def has_tokens_at_hand(self) -> bool:
        return False


class FineTuned(BackboneKind):
    @property
    def n_features(self) -> int:
        return self._tried[0]

    @property
    def code_widths(self) -> list[int]:
        return self._tried[1]

    @cached_property
    def _tried(self) -> tuple[int, list[int]]:
        backbone = self.untrained()
        return backbone.n_features, check_codes(backbone, backbone.image_size, self.backbone)

    def check(self) -> None:
        if not (self.settings.dense.epochs or self.backbone.pretrained or self.backbone.weights):
            raise InputError(
                "dense.epochs is 0, which takes the pretrained classifier, but backbone.pretrained is false. "
                "Set that to true, name a file in backbone.weights, or set dense.epochs to 1 or more."
            )
        if unused := [f"{key}.*" for key, group in FROZEN_GROUPS.items() if getattr(self.settings, key) != group()]:
            log.warning(
                "%s is fine-tuned whole, so these have no effect: %s. If this config is for a frozen encoder, its "
                "rates are too high for that: start from folder_resnet_qpm.yaml.",
                self.backbone.name,
                ", ".join(unused),
            )

    def fingerprints(self) -> dict[str, Any]:
        """Two settings count by what they stand for: a default by its value, and a path by the file's contents."""
        unused = [f"{key}.{field.name}" for key, group in FROZEN_GROUPS.items() for field in fields(group)]
        return dict.fromkeys(unused) | {
            "backbone.unstrided_stages": self.backbone.n_unstrided,
            "backbone.weights": self.backbone.weights and weights_digest(self.backbone.weights),
        }

    def new(self) -> Backbone:
        return Backbone(self.backbone, self.data.height_and_width)

    def untrained(self) -> Backbone:
        return Backbone(self.backbone.untrained(), self.data.height_and_width)

    def batches(self, context: Context) -> ImageDataModule:
        return self.data

    def inputs(self, context: Context, rows: Sequence[int]) -> Tensor:
        return torch.stack([self._training_images[row][0] for row in rows])

    @cached_property
    def _training_images(self) -> Any:
        return self.data.resized(self.data.catalog.of("train"))


class Frozen(BackboneKind):
    def __init__(self, settings: QPMSettings) -> None:
        super().__init__(settings)
        self.adapter: AdapterSettings = settings.adapter
        source = ImageEncoderSettings(self.backbone.name, self.backbone.pretrained, self.backbone.options)
        find_codes = partial(check_codes, image_size=self.data.height_and_width, settings=self.backbone)
        self.encoding = Encoding(
            "backbone", source, settings.encode, self.data, find_codes, self.data.augmentation.flip
        )

    def first_stages(self) -> list[Stage]:
        def encode(context: Context) -> dict[str, float]:
            self.batches(context)
            return {}

        probe = self.encoding.probe_stage(self.settings.probe, self.settings.conformal)
        return [Stage("encode", "Encoding the images", encode), probe]

    @property
    def n_features(self) -> int:
        return self.adapter.width

    @property
    def code_widths(self) -> list[int]:
        return self.encoding.code_widths

    def check(self) -> None:
        if not self.settings.dense.epochs:
            raise InputError(
                f"dense.epochs is 0, but the adapter on {self.backbone.name!r} has no pretrained classifier. "
                "Set it to 1 or more."
            )
        beyond_flips = replace(self.data.augmentation, flip=True)
        if self.settings.encode.cache and beyond_flips not in (Augmentation(), Augmentation(shift=0)):
            log.warning(
                "Of data.augmentation only flip acts on cached tokens. For the rest, pass --encode.cache false."
            )

    def fingerprints(self) -> dict[str, Any]:
        return {"backbone.unstrided_stages": None, "encoder": self.encoding.encoder.weights_digest}

    def new(self) -> Adapter:
        return Adapter(self.adapter, self.encoding.encoder.width, self.encoding.encoder.blueprint.grid)

    def untrained(self) -> Adapter:
        return self.new()

    def initialise(self, backbone: Adapter, context: Context) -> None:
        tokens, n_images = self.batches(context), len(self.data.catalog.of("train"))
        rows = torch.from_numpy(np.unique(np.linspace(0, n_images - 1, _WHITENING_IMAGES).astype(int)))
        patches = (tokens.tokens_of("train", some.tolist()).patches for some in rows.split(_IMAGES_AT_ONCE))
        found = distributed.on_first_rank(lambda: whitening_of(patches, self.adapter.whitening))
        backbone.token_mean, backbone.whitening = found

    def batches(self, context: Context) -> EncodedImages:
        return self.encoding.tokens(context)

    def inputs(self, context: Context, rows: Sequence[int]) -> Tokens:
        return self.batches(context).tokens_of("train", rows)

    def known_codes(self, context: Context) -> tuple[Iterable[Tensor], Sequence[int]]:
        return self.batches(context).codes(), self.code_widths

    def whole(self, qpm: QPM) -> QPM:
        assert isinstance(qpm.backbone, Adapter)
        backbone = AdaptedEncoder(self.encoding.encoder, qpm.backbone)
        return QPM(backbone, qpm.selected, qpm.assignment, qpm.feature_mean, qpm.feature_std)

    @property
    def has_tokens_at_hand(self) -> bool:
        return self.encoding.opened is not None
