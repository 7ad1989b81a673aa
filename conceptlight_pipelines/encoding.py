"""What the methods on a frozen encoder share: the encoder and its feature cache."""

import logging
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Literal

from torch import Tensor

from conceptlight import inference
from conceptlight.encoders.approximate import Precision, check_precision, usual_precision
from conceptlight.encoders.base import ImageEncoder, PatchSizeError
from conceptlight.encoders.choice import ImageEncoderSettings, image_encoder
from conceptlight.io.files import default_cache
from conceptlight.settings import harmless, neutral
from conceptlight_pipelines.launch.hardware import native_precision
from conceptlight_pipelines.runner import Context
from datamodules import ImageDataModule
from datamodules.catalog import Sample, Split
from datamodules.loaders.encoded import EncodedImages
from datamodules.loaders.features import tables_on_disk

log = logging.getLogger("conceptlight")

Compute = Callable[[inference.Batches, str | None], Iterator[Tensor]]


@dataclass(frozen=True)
class EncodeSettings:
    """A frozen encoder's feature cache, which all runs share.

    Args:
        cache: False encodes the images at every step instead, with all of data.augmentation.
        cache_dir: By default $CONCEPTLIGHT_CACHE, or else ~/.cache/conceptlight.
        precision: In which training images are encoded for the cache. Held-out images always get fp32. auto takes bf16
            where it is native, unless a seed decides which images are held out. int8 is for x86 CPUs without bf16.
    """

    cache: bool = True
    cache_dir: Path | None = harmless(None)
    precision: Literal["auto", "fp32", "bf16", "int8"] = neutral("auto")

    def folder(self) -> Path:
        return (self.cache_dir.expanduser() if self.cache_dir else default_cache()) / "features"


@dataclass(eq=False)
class Encoding:
    """One run's encoder and tokens.

    Args:
        key: Where `source` stands in the config, for messages.
        find_codes: Gives the widths of the encoder's blocks of activation codes, if those are to be cached.
        mirror: Train on mirror images too.
        by_patch: Cache each patch's own codes.
        early_depth: Cache the tokens at this share of the encoder's depth too.
    """

    key: str
    source: ImageEncoderSettings
    settings: EncodeSettings
    data: ImageDataModule
    find_codes: Callable[[ImageEncoder], list[int]] | None = None
    mirror: bool = False
    by_patch: bool = False
    early_depth: float | None = None
    opened: EncodedImages | None = field(default=None, init=False)

    @cached_property
    def encoder(self) -> ImageEncoder:
        try:
            encoder = image_encoder(self.source, self.data.height_and_width, self.key)
        except PatchSizeError as error:  # Only the encoder's library can tell its patch size.
            if self.data.image_size != "auto":
                raise
            encoder = image_encoder(self.source, self.data.size_in_patches(error.patch_size), self.key)
        return encoder.with_early_block(self.early_depth) if self.early_depth else encoder

    @cached_property
    def code_widths(self) -> list[int]:
        return self.find_codes(self.encoder) if self.find_codes else []

    def cache_folder(self, context: Context) -> Path | None:
        folder = context.run.path / "features" if context.trainers.is_trial else self.settings.folder()
        return folder if self.settings.cache else None

    def tokens(self, context: Context) -> EncodedImages:
        """Each stage asks for them, since a run that goes on may find the cache gone."""
        if self.opened is None:
            trainers = context.trainers
            self.opened = EncodedImages(
                self.data.resized_by(self.encoder.blueprint.interpolation, self.encoder.blueprint.size),
                self.encoder,
                self.cache_folder(context),
                trainers.device,
                trainers.shows_progress,
                self.code_widths,
                self.mirror,
                self.by_patch,
                self._precision(context),
                insists=self.settings.precision != "auto",
            )
        self.opened.fill_cache()
        return self.opened

    def _precision(self, context: Context) -> Precision:
        has_bf16 = native_precision(context.device) == "bf16-mixed"
        if self.settings.precision == "auto":
            trains_in_bf16 = context.trainers.precision == "bf16-mixed"
            return usual_precision(self.encoder, has_bf16, trains_in_bf16)
        if self.settings.precision == "bf16" and not has_bf16:
            log.warning("This device has no native bf16, so encoding may be far slower. Set encode.precision to auto.")
        check_precision(self.settings.precision, context.device)
        return self.settings.precision

    def of_others(self, context: Context, samples: list[Sample], encoder: ImageEncoder | None = None) -> EncodedImages:
        """Of other images than the run's, or by another encoder. Every rank encodes its share into the cache."""
        encoder, trainers = encoder or self.encoder, context.trainers
        images = self.data.resized_by(encoder.blueprint.interpolation, encoder.blueprint.size)
        images.use(replace(self.data.catalog, samples=samples, has_own_splits=True), self.data.split)
        others = EncodedImages(images, encoder, self.cache_folder(context), trainers.device, trainers.shows_progress)
        others.fill_cache()
        return others

    def tables(self, context: Context, width: int, compute: Compute) -> AbstractContextManager[dict[Split, Tensor]]:
        """For each split, the vectors that `compute` makes of its tokens."""
        data = self.tokens(context)

        def batches(split: Split) -> Iterator[Tensor]:
            return compute(data.evaluation_loader(split), context.progress_title(split))

        return tables_on_disk(self.data.catalog, batches, width, context.run.stage_folder(context.stage))
