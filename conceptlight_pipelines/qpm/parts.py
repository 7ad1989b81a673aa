"""The kind of backbone that reads discovered parts, and the stage that finds them."""

import copy
import logging
import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace

import torch
from torch import Tensor

from conceptlight import distributed, inference
from conceptlight.conformal.tuning import Unseen
from conceptlight.encoders.base import IMAGES_AT_ONCE, ImageEncoder, Tokens
from conceptlight.folds import even_sample
from conceptlight.models.codes import PATCH_CODE_CHANNELS
from conceptlight.parts.choosing import ChosenParts, choose_parts
from conceptlight.parts.features import PartFeatures
from conceptlight.parts.refitting import Fold, refitted
from conceptlight.parts.teacher import Teacher
from conceptlight.progress import progress_bar
from conceptlight.qpm.model import QPM
from conceptlight_pipelines.probing import folds_among
from conceptlight_pipelines.qpm.backbones import Frozen
from conceptlight_pipelines.qpm.settings import QPMSettings
from conceptlight_pipelines.runner import Context, Stage, read_result, write_result
from conceptlight_pipelines.tuning import StageData
from datamodules.loaders.features import tables_on_disk
from datamodules.loaders.pooled import PartVectors, codes_under_parts
from lightning_modules.classifier import ClassifierModule
from lightning_modules.folds import unseen_answers
from splitters import Splitter
from splitters.joining import JoiningSplitter

log = logging.getLogger("conceptlight")

_PARTS_FILE = "checkpoints/parts/parts.safetensors"
_MOST_IMAGES = 20_000


class Parts(Frozen):
    unused_groups = ("adapter",)

    def __init__(self, settings: QPMSettings) -> None:
        super().__init__(settings)
        self.parts, self._refitted = settings.parts, list[Fold]()
        self.encoding = replace(self.encoding, by_patch=True)

    def _code_widths_of(self, encoder: ImageEncoder) -> list[int]:
        return [min(width, PATCH_CODE_CHANNELS) for width in super()._code_widths_of(encoder)]

    def first_stages(self) -> list[Stage]:
        return [*super().first_stages(), Stage("parts", "Discovering the parts", self._discover)]

    @property
    def n_features(self) -> int:
        return self.parts.features

    @property
    def n_code_values(self) -> int:
        return (self.parts.count or 1) * sum(self.code_widths)

    def check(self) -> None:
        super().check()
        self._warn_of_unused_groups("reads parts", "To train an adapter, set parts.count to null.")
        if self._augments_beyond_flips:
            log.warning("Of data.augmentation only flip acts on parts.")

    def new(self, context: Context) -> PartFeatures:
        return self._chosen(context).backbone(self.parts, self.encoding.encoder.blueprint.grid)

    def untrained(self, context: Context) -> PartFeatures:
        return self.new(context)

    @contextmanager
    def training_data(self, context: Context) -> Iterator[PartVectors]:
        tokens, catalog = self.batches(context), replace(self.data.catalog, samples=self.data.catalog.of("train"))
        backbone, folder = self.new(context).to(context.device), context.run.stage_folder(context.stage)
        shape = backbone.shape.n_parts, backbone.shape.n_directions

        def table(loader: inference.Batches, prefix: str) -> Tensor:
            def vectors(_: str) -> Iterator[Tensor]:
                with inference.exactly(context.device):
                    for batch, _labels in inference.on_device_of(backbone, loader, context.progress_title("train")):
                        yield backbone.vectors(batch).flatten(1)

            tables = stack.enter_context(tables_on_disk(catalog, vectors, shape[0] * shape[1], folder, prefix))
            return tables["train"].unflatten(1, shape)

        with ExitStack() as stack:
            plain = table(tokens.evaluation_loader("train"), "")
            mirrored = table(tokens.mirrored_loader(), "mirrored-") if tokens.mirror else None
            yield PartVectors(tokens, backbone.cpu().finder, plain, mirrored)

    def known_codes(self, context: Context) -> tuple[Iterable[Tensor], Sequence[int]]:
        return codes_under_parts(self.batches(context), self.new(context).finder), self.code_widths

    def prepare(self, context: Context, module: ClassifierModule, data: StageData) -> Unseen | None:
        assert isinstance(data, PartVectors)
        chosen, means = self._chosen(context), data.class_means()
        if self.parts.teacher and chosen.temperature is not None:
            module.teacher = Teacher(means, chosen.temperature.item())
        if not self.settings.conformal.fitted or chosen.folds is None:
            return None
        settings, trainers, batch_size = (
            module.settings,
            context.trainers,
            module.stage_batch_size or self.data.batch_size,
        )
        n_steps = max(settings.min_steps, math.ceil(len(data.catalog.of("train")) / batch_size))
        n_steps = 1 if trainers.is_trial else settings.epochs * n_steps

        def answer() -> Unseen:
            start = copy.deepcopy(module)
            start.loss_weights = data.loss_weights()
            folds = [fold.turned_to(means) for fold in self._folds(context, chosen)]
            shown = progress_bar("folds", folds, show=trainers.shows_progress, unit="fold")
            with torch.random.fork_rng(devices=[]):  # Or rank 0 would go on with other random numbers than the rest.
                in_bf16 = trainers.precision == "bf16-mixed"
                return unseen_answers(start.to(context.device), shown, batch_size, n_steps, in_bf16)

        return distributed.on_first_rank(answer)

    def _folds(self, context: Context, chosen: ChosenParts) -> list[Fold]:
        if not self._refitted:
            assert chosen.folds is not None
            assert chosen.shrinkage is not None
            labels = torch.tensor(self.data.catalog.labels("train"))
            rows = even_sample(labels, _MOST_IMAGES)
            with torch.random.fork_rng(devices=[]):  # A resumed run gets here in a later stage, and must draw alike.
                finder = chosen.backbone(self.parts, self.encoding.encoder.blueprint.grid).finder
            patches = (self.inputs(context, some.tolist()).patches for some in rows.split(IMAGES_AT_ONCE))
            vectors, n_classes = (
                torch.cat([finder.pooled(each)[0] for each in patches]),
                len(self.data.catalog.class_names),
            )
            self._refitted = [*refitted(vectors, labels[rows], n_classes, chosen.folds, chosen.shrinkage.item())]
        return self._refitted

    def splitter(self, qpm: QPM, data: StageData) -> Splitter:
        assert isinstance(data, PartVectors)
        return JoiningSplitter(super().splitter(qpm, data), qpm, data.class_means(), self.parts.join_rate)

    def _chosen(self, context: Context) -> ChosenParts:
        return ChosenParts(**read_result(context.run.path / _PARTS_FILE))

    def _discover(self, context: Context) -> dict[str, float]:
        self.batches(context)
        if source := self.settings.dense.from_run:
            log.info("  taken from %s", source)
            chosen = ChosenParts(**read_result(source.expanduser() / _PARTS_FILE))
        else:
            chosen = distributed.on_first_rank(lambda: self._choose(context))
        write_result(context.run.path / _PARTS_FILE, {k: v for k, v in vars(chosen).items() if v is not None})
        context.log(metrics := {"parts/count": float(len(chosen.centre))})
        return metrics

    def _choose(self, context: Context) -> ChosenParts:
        labels = torch.tensor(self.data.catalog.labels("train"))
        rows = even_sample(labels, _MOST_IMAGES)

        def tokens_of(places: Tensor) -> Tokens:
            return self.inputs(context, rows[places].tolist())

        return choose_parts(
            tokens_of,
            labels[rows],
            len(self.data.catalog.class_names),
            lambda cls: folds_among(self.data, rows, cls),
            self.parts,
            self.encoding.encoder.blueprint.grid,
            context.seed,
        )
