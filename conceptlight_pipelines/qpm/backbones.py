"""The kinds of backbone that a QPM's stages train: a whole network on images, or a reader of cached tokens."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import fields, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from conceptlight import distributed, qp
from conceptlight.conformal.tuning import Unseen
from conceptlight.encoders.base import ImageEncoder, Tokens
from conceptlight.encoders.choice import ImageEncoderSettings
from conceptlight.errors import InputError
from conceptlight.inference import Batches
from conceptlight.models.adapter import AdaptedEncoder, Adapter, TokenReader, mean_token
from conceptlight.models.backbone import Backbone, BackboneSettings
from conceptlight.models.codes import check_codes
from conceptlight.models.weights import weights_digest
from conceptlight.naming.born import BornNames
from conceptlight.qpm.assigning import AssignSettings, assign_features
from conceptlight.qpm.model import QPM, DenseModel
from conceptlight_pipelines.encoding import Encoding
from conceptlight_pipelines.probing import probe_stage
from conceptlight_pipelines.qpm.settings import QPMSettings
from conceptlight_pipelines.runner import Context, Stage
from conceptlight_pipelines.tuning import StageData
from datamodules import ImageDataModule
from datamodules.loaders.augmentation import Augmentation
from datamodules.loaders.encoded import EncodedImages
from lightning_modules.classifier import ClassifierModule
from lightning_modules.qpm import QPMModule
from splitters import Splitter

log = logging.getLogger("conceptlight")

_CENTRING_IMAGES = 1024
_IMAGES_AT_ONCE = 64


class BackboneKind(ABC):
    """All that the stages do differently for them."""

    unused_groups: tuple[str, ...]
    """Of the settings."""

    def __init__(self, settings: QPMSettings) -> None:
        self.settings = settings
        self.backbone: BackboneSettings = settings.backbone
        self.data: ImageDataModule = settings.data

    def first_stages(self) -> list[Stage]:
        """Those before the dense model's."""
        return []

    def stages_after_dense(self, dense_of: Callable[[Context], DenseModel]) -> list[Stage]:
        return []

    @property
    @abstractmethod
    def n_features(self) -> int: ...

    @property
    @abstractmethod
    def code_widths(self) -> list[int]:
        """Asking refuses a network that has no activation codes."""

    @property
    def n_code_values(self) -> int:
        """Of an image, at most."""
        return sum(self.code_widths)

    @abstractmethod
    def check(self) -> None:
        """Refuse what can be refused without the weights."""

    def fingerprints(self) -> dict[str, Any]:
        """Settings that have no effect do not make another run."""
        groups = {key: getattr(self.settings, key) for key in self.unused_groups}
        return {f"{key}.{field.name}": None for key, group in groups.items() for field in fields(group)}

    def _warn_of_unused_groups(self, reason: str, remedy: str) -> None:
        groups = {key: getattr(self.settings, key) for key in self.unused_groups}
        if changed := [f"{key}.*" for key, group in groups.items() if group != type(group)()]:
            log.warning("The QPM %s, so these have no effect: %s. %s", reason, ", ".join(changed), remedy)

    @abstractmethod
    def check_new(self) -> None:
        """Download what `new` needs, and refuse what it would fail on."""

    @abstractmethod
    def new(self, context: Context) -> Backbone | TokenReader:
        """What the dense stage starts from. Every rank calls this, and `untrained`."""

    @abstractmethod
    def untrained(self, context: Context) -> Backbone | TokenReader:
        """To load a stage's weights into."""

    @abstractmethod
    def batches(self, context: Context) -> ImageDataModule | EncodedImages: ...

    def training_data(self, context: Context) -> AbstractContextManager[StageData]:
        return nullcontext(self.batches(context))

    @abstractmethod
    def inputs(self, context: Context, rows: Sequence[int]) -> Tensor | Tokens:
        """What the backbone takes for these training images. One rank may ask alone, once all had `batches`."""

    def known_codes(self, context: Context) -> tuple[Iterable[Tensor], Sequence[int]] | None:
        """As `split_features` takes them."""
        return None

    def assign(self, context: Context, dense: DenseModel) -> tuple[dict[str, Tensor], qp.Solution]:
        """The QPM's head, and the solution behind it."""
        loader, shows = (
            self.batches(context).evaluation_loader("train", context.device),
            context.trainers.shows_progress,
        )
        settings, augmented = self._assign_settings(context), self._augmented_images(context)
        return assign_features(dense.to(context.device), loader, settings, context.seed, shows, augmented)

    def _augmented_images(self, context: Context) -> Batches | None:
        """For the program's bias."""
        return None

    def _assign_settings(self, context: Context) -> AssignSettings:
        return replace(self.settings.assign, time_limit=0) if context.trainers.is_trial else self.settings.assign

    def qpm_module(self, context: Context, dense: DenseModel, head: Mapping[str, Tensor]) -> QPMModule:
        return QPMModule(dense.backbone, head, self.settings.finetune)

    def prepare(self, context: Context, module: ClassifierModule, data: StageData) -> Unseen | None:
        """Make a new module ready to train on its `training_data`. Returns its answers by folds, if those are cheap."""
        return None

    def splitter(self, qpm: QPM, data: StageData) -> Splitter:
        """The one whose concepts the run keeps. `data` is the `training_data`."""
        return self.settings.split.monoqpm

    def born_names(self, context: Context, qpm: QPM) -> tuple[BornNames | None, dict[str, float]]:
        """Of the trained model's features, with the metrics that count them."""
        return None, {}

    def whole(self, qpm: QPM) -> QPM:
        """The trained model as one that takes images."""
        return qpm

    @property
    def has_tokens_at_hand(self) -> bool:
        return False


class FineTuned(BackboneKind):
    unused_groups = ("parts", "adapter", "encode", "probe")

    @property
    def n_features(self) -> int:
        return self._tried[0]

    @property
    def code_widths(self) -> list[int]:
        return self._tried[1]

    @cached_property
    def _tried(self) -> tuple[int, list[int]]:
        backbone = self.untrained(None)
        return backbone.n_features, check_codes(backbone, backbone.image_size, self.backbone)

    def check(self) -> None:
        if not (self.settings.dense.epochs or self.backbone.pretrained or self.backbone.weights):
            raise InputError(
                "dense.epochs is 0, which takes the pretrained classifier, but backbone.pretrained is false. "
                "Set that to true, name a file in backbone.weights, or set dense.epochs to 1 or more."
            )
        self._warn_of_unused_groups(
            f"fine-tunes {self.backbone.name} whole",
            "If this config is for a frozen encoder, its rates are too high: start from folder_resnet_qpm.yaml.",
        )

    def fingerprints(self) -> dict[str, Any]:
        """Two settings count by what they stand for: a default by its value, and a path by the file's contents."""
        return super().fingerprints() | {
            "backbone.unstrided_stages": self.backbone.n_unstrided,
            "backbone.weights": self.backbone.weights and weights_digest(self.backbone.weights),
        }

    def check_new(self) -> None:
        self.new(None)

    def new(self, context: Context | None) -> Backbone:
        return Backbone(self.backbone, self.data.height_and_width)

    def untrained(self, context: Context | None) -> Backbone:
        return Backbone(self.backbone.untrained(), self.data.height_and_width)

    def batches(self, context: Context) -> ImageDataModule:
        return self.data

    def _augmented_images(self, context: Context) -> Batches | None:
        return self.data.augmented_loader(context.seed, context.device)

    def inputs(self, context: Context, rows: Sequence[int]) -> Tensor:
        return torch.stack([self._training_images[row][0] for row in rows])

    @cached_property
    def _training_images(self) -> Any:
        return self.data.resized(self.data.catalog.of("train"))


class Frozen(BackboneKind):
    """On a vision transformer that sees each image once."""

    def __init__(self, settings: QPMSettings) -> None:
        super().__init__(settings)
        source = ImageEncoderSettings(self.backbone.name, self.backbone.pretrained, self.backbone.options)
        mirror = self.data.augmentation.flip
        self.encoding = Encoding("backbone", source, settings.encode, self.data, self._code_widths_of, mirror)

    def _code_widths_of(self, encoder: ImageEncoder) -> list[int]:
        return check_codes(encoder, encoder.blueprint.size, self.backbone)

    def first_stages(self) -> list[Stage]:
        def encode(context: Context) -> dict[str, float]:
            self.batches(context)
            return {}

        probe = probe_stage(self.encoding, self.settings.probe, self.settings.conformal)
        return [Stage("encode", "Encoding the images", encode), probe]

    @property
    def code_widths(self) -> list[int]:
        return self.encoding.code_widths

    def check(self) -> None:
        if not self.settings.dense.epochs:
            raise InputError(
                f"dense.epochs is 0, but {self.backbone.name!r} stays frozen, and has no pretrained classifier. "
                "Set it to 1 or more."
            )
        if self.backbone.pixel_mean or self.backbone.pixel_std:
            log.warning("backbone.pixel_mean and backbone.pixel_std have no effect: a frozen encoder keeps its own.")

    @property
    def _augments_beyond_flips(self) -> bool:
        return replace(self.data.augmentation, flip=True) not in (Augmentation(), Augmentation(shift=0))

    def fingerprints(self) -> dict[str, Any]:
        unused = dict.fromkeys(f"backbone.{key}" for key in ("unstrided_stages", "pixel_mean", "pixel_std"))
        return super().fingerprints() | unused | {"encoder": self.encoding.encoder.weights_digest}

    def check_new(self) -> None:
        _ = self.encoding.encoder

    def batches(self, context: Context) -> EncodedImages:
        return self.encoding.tokens(context)

    def inputs(self, context: Context, rows: Sequence[int]) -> Tokens:
        return self.batches(context).tokens_of("train", rows)

    def known_codes(self, context: Context) -> tuple[Iterable[Tensor], Sequence[int]]:
        return self.batches(context).codes(), self.code_widths

    def whole(self, qpm: QPM) -> QPM:
        assert isinstance(qpm.backbone, TokenReader)
        backbone = AdaptedEncoder(self.encoding.encoder, qpm.backbone)
        return QPM(
            backbone, qpm.selected, qpm.assignment, qpm.feature_mean, qpm.feature_std, is_rectified=qpm.is_rectified
        )

    @property
    def has_tokens_at_hand(self) -> bool:
        return self.encoding.opened is not None


class Adapted(Frozen):
    unused_groups = ("parts",)

    @property
    def n_features(self) -> int:
        return self.settings.adapter.width

    def check(self) -> None:
        super().check()
        self._warn_of_unused_groups("trains an adapter", "To read parts, set parts.count.")
        if self.settings.encode.cache and self._augments_beyond_flips:
            log.warning(
                "Of data.augmentation only flip acts on cached tokens. For the rest, pass --encode.cache false."
            )

    def new(self, context: Context) -> Adapter:
        adapter, tokens, n_images = self.untrained(context), self.batches(context), len(self.data.catalog.of("train"))
        rows = torch.from_numpy(np.unique(np.linspace(0, n_images - 1, _CENTRING_IMAGES).astype(int)))
        patches = (tokens.tokens_of("train", some.tolist()).patches for some in rows.split(_IMAGES_AT_ONCE))
        adapter.token_mean = distributed.on_first_rank(lambda: mean_token(patches))
        return adapter

    def untrained(self, context: Context) -> Adapter:
        return Adapter(self.settings.adapter, self.encoding.encoder.width, self.encoding.encoder.blueprint.grid)
