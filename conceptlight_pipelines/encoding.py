"""What the methods on a frozen encoder share: the feature cache, and the linear probe that is their black box."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path

import torch
from torch import Tensor

from callbacks.conformal import ConformalSettings
from conceptlight import inference
from conceptlight.encoders.base import ImageEncoder
from conceptlight.encoders.choice import ImageEncoderSettings, image_encoder
from conceptlight.io.files import default_cache
from conceptlight.models.linear import LinearModel
from conceptlight.settings import harmless
from conceptlight_pipelines.runner import Context, Stage
from conceptlight_pipelines.training import train_and_evaluate
from datamodules import ImageDataModule
from datamodules.catalog import Split
from datamodules.loaders.encoded import EncodedImages
from datamodules.loaders.features import FeatureTables, Standardised, tables_on_disk
from lightning_modules.linear import LinearModule
from lightning_modules.settings import ProbeSettings

Compute = Callable[[inference.Batches, str | None], Iterator[Tensor]]


@dataclass(frozen=True)
class EncodeSettings:
    """A frozen encoder's feature cache, which all runs share.

    Args:
        cache: False encodes the images at every step instead, with all of data.augmentation.
        cache_dir: By default $CONCEPTLIGHT_CACHE, or else ~/.cache/conceptlight.
    """

    cache: bool = True
    cache_dir: Path | None = harmless(None)

    def folder(self) -> Path:
        return (self.cache_dir.expanduser() if self.cache_dir else default_cache()) / "features"


@dataclass(eq=False)
class Encoding:
    """One run's encoder and tokens.

    Args:
        key: Where `source` stands in the config, for messages.
        find_codes: Gives the widths of the encoder's blocks of activation codes, if those are to be cached.
        mirror: Train on mirror images too.
    """

    key: str
    source: ImageEncoderSettings
    settings: EncodeSettings
    data: ImageDataModule
    find_codes: Callable[[ImageEncoder], list[int]] | None = None
    mirror: bool = False
    opened: EncodedImages | None = field(default=None, init=False)

    @cached_property
    def encoder(self) -> ImageEncoder:
        return image_encoder(self.source, self.data.height_and_width, self.key)

    @cached_property
    def code_widths(self) -> list[int]:
        return self.find_codes(self.encoder) if self.find_codes else []

    def tokens(self, context: Context) -> EncodedImages:
        """Each stage asks for them, since a run that goes on may find the cache gone."""
        if self.opened is None:
            trainers = context.trainers
            folder = context.run.path / "features" if trainers.is_trial else self.settings.folder()
            self.opened = EncodedImages(
                self.data.resized_by(self.encoder.blueprint.interpolation),
                self.encoder,
                folder if self.settings.cache else None,
                trainers.device,
                trainers.shows_progress,
                self.code_widths,
                self.mirror,
            )
        self.opened.fill_cache()
        return self.opened

    def tables(self, context: Context, width: int, compute: Compute) -> AbstractContextManager[dict[Split, Tensor]]:
        """For each split, the vectors that `compute` makes of its tokens."""
        data = self.tokens(context)

        def batches(split: Split) -> Iterator[Tensor]:
            return compute(data.evaluation_loader(split), context.progress_title(split))

        return tables_on_disk(self.data.catalog, batches, width, context.run.stage_folder(context.stage))

    def probe_stage(self, settings: ProbeSettings, conformal: ConformalSettings) -> Stage:
        def train(context: Context) -> dict[str, float]:
            with ExitStack() as stack:
                tokens = stack.enter_context(self.tables(context, self.encoder.width, inference.cls_tokens))
                deviation, mean = torch.std_mean(tokens["train"], dim=0, correction=0)
                standardised = partial(Standardised, mean=mean, deviation=deviation.clamp_min(1e-6))
                features = {split: standardised(each) for split, each in tokens.items()}
                mirrored = standardised(stack.enter_context(self._mirrored(context))["train"]) if self.mirror else None
                model = LinearModel(len(mean), len(self.data.catalog.class_names), settings.temperature)
                module, data = LinearModule("probe", model, settings), FeatureTables(self.data, features, mirrored)
                return train_and_evaluate(context, module, data, settings.epochs, conformal).metrics

        return Stage("probe", "Training a linear probe, as the baseline", train)

    def _mirrored(self, context: Context) -> AbstractContextManager[dict[Split, Tensor]]:
        """The mirror images' CLS tokens. Without them the probe would be an easier rival than it should."""
        catalog = replace(self.data.catalog, samples=self.data.catalog.of("train"))
        batches = inference.cls_tokens(self.tokens(context).mirrored_loader(), context.progress_title("train"))
        return tables_on_disk(
            catalog, lambda _: batches, self.encoder.width, context.run.stage_folder("probe"), "mirrored-"
        )
