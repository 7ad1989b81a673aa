"""The kind of backbone that reads discovered parts, and the stage that finds them."""

import copy
import logging
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import cached_property

import torch
from torch import Tensor

from conceptlight import distributed, inference, qp
from conceptlight.arrays import Array
from conceptlight.conformal.tuning import Unseen
from conceptlight.encoders.base import ImageEncoder, Tokens
from conceptlight.errors import InputError
from conceptlight.folds import even_sample
from conceptlight.models.backbone import in_eval_mode
from conceptlight.models.codes import PATCH_CODE_CHANNELS
from conceptlight.parts.choosing import POOLED_AT_ONCE, ChosenParts, choose_parts, whitened_parts
from conceptlight.parts.features import PartFeatures
from conceptlight.parts.finder import PartFinder
from conceptlight.parts.refitting import Fold, refitted
from conceptlight.parts.spreading import spread
from conceptlight.parts.teacher import Teacher
from conceptlight.parts.warm_start import carried_over
from conceptlight.progress import progress_bar
from conceptlight.qpm.assigning import head_of, solved
from conceptlight.qpm.model import QPM, DenseModel
from conceptlight_pipelines.probing import folds_among
from conceptlight_pipelines.qpm.backbones import Frozen
from conceptlight_pipelines.qpm.corrected import CorrectedQPM
from conceptlight_pipelines.qpm.kept_parts import KeptParts, Pooled
from conceptlight_pipelines.qpm.settings import QPMSettings
from conceptlight_pipelines.runner import Context, Stage, read_result, write_result
from conceptlight_pipelines.tuning import StageData
from datamodules.catalog import Sample
from datamodules.loaders.features import tables_on_disk
from datamodules.loaders.pooled import PartVectors, codes_under_parts
from lightning_modules.classifier import ClassifierModule
from lightning_modules.folds import unseen_answers
from lightning_modules.qpm import QPMModule
from splitters import Splitter
from splitters.joining import JoiningSplitter
from splitters.keeping import KeepingSplitter

log = logging.getLogger("conceptlight")

_PARTS_FILE = "checkpoints/parts/parts.safetensors"
_MOST_IMAGES = 20_000
_USUAL_SHRINKAGE = 0.2
_WARM_SHARE = 8  # Features that are trained already get an eighth of the epochs.


class Parts(Frozen):
    unused_groups = ("adapter",)

    def __init__(self, settings: QPMSettings) -> None:
        super().__init__(settings)
        self.parts, self._refitted = settings.parts, list[Fold]()
        self.encoding = replace(self.encoding, by_patch=True)
        self._pooled: Pooled | None = None
        self.corrected = CorrectedQPM(settings.corrected)

    def _code_widths_of(self, encoder: ImageEncoder) -> list[int]:
        return [min(width, PATCH_CODE_CHANNELS) for width in super()._code_widths_of(encoder)]

    def first_stages(self) -> list[Stage]:
        title = "Fitting the parts again" if self.corrected.plan.earlier else "Discovering the parts"
        return [*super().first_stages(), Stage("parts", title, self._discover)]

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

    def check_corrections(self) -> None:
        if self.kept:
            _ = self.kept.hidden
        elif self.corrected.standing.bans:
            raise InputError(
                f"{self.corrected.plan.source} has bans, which hold only on the same parts. Use the backbone and the "
                "parts.count of the run that is refitted, or remove them."
            )

    @cached_property
    def kept(self) -> KeptParts | None:
        return KeptParts.of(self.corrected, self.encoding.encoder, self.parts.count)

    @property
    def keeps_parts(self) -> bool:
        return self.kept is not None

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
            if self.kept and len((pooled := self._pool(context, self.new(context).finder)).rows) == len(
                catalog.samples
            ):
                plain = self.new(context).whitened(pooled.vectors)
            else:
                plain = table(tokens.evaluation_loader("train"), "")
            mirrored = table(tokens.mirrored_loader(), "mirrored-") if tokens.mirror else None
            yield PartVectors(tokens, backbone.cpu().finder, plain, mirrored)

    def known_codes(self, context: Context) -> tuple[Iterable[Tensor], Sequence[int]]:
        return codes_under_parts(self.batches(context), self.new(context).finder), self.code_widths

    def assign(self, context: Context, dense: DenseModel) -> tuple[dict[str, Tensor], qp.Solution]:
        if not (kept := self.kept):
            return super().assign(context, dense)
        assert isinstance(dense.backbone, PartFeatures)
        warm, pooled = self._warm(context), self._pool(context, dense.backbone.finder)
        backbone, n_classes = warm or dense.backbone, len(self.data.catalog.class_names)

        def measure() -> tuple[Array, Array, Array]:
            with in_eval_mode(backbone), torch.no_grad():
                statistics = qp.FeatureStatistics(backbone.n_features, n_classes)
                statistics.update(backbone(backbone.whitened(pooled.vectors)), pooled.labels)
            return statistics.affinity(), statistics.mean(), statistics.std()

        affinity, mean, deviation = distributed.on_first_rank(measure)
        redundancy = qp.redundancy(affinity, self.settings.assign.sizes(*affinity.shape)[0])
        program = kept.favoured(affinity) if warm else affinity, redundancy, 0 * mean
        solution = self._solved(context, *program, backbone.part_of.numpy())
        head = head_of(mean, deviation, solution)
        return kept.as_before(head, self.settings.finetune.temperature) if warm else head, solution

    def _solved(self, context: Context, affinity: Array, redundancy: Array, bias: Array, parts: Array) -> qp.Solution:
        """With each class's features spread over the `parts` that are not banned for it."""
        settings = self._assign_settings(context)
        affinity = self.kept.allowed(affinity, parts) if self.kept else affinity
        best = solved(affinity, redundancy, bias, settings, context.seed, context.trainers.shows_progress)
        solution = distributed.on_first_rank(lambda: spread(best, affinity, parts, settings.same_part_cost))
        if self.kept:
            self.kept.require_allowed(solution, parts)
        return solution

    def qpm_module(self, context: Context, dense: DenseModel, head: Mapping[str, Tensor]) -> QPMModule:
        if not (self.kept and (warm := self._warm(context))):
            return super().qpm_module(context, dense, head)
        settings = self.settings.finetune
        if self.kept.is_mostly_kept(head):
            grounding = settings.grounding_epochs and math.ceil(settings.grounding_epochs / _WARM_SHARE)
            settings = replace(settings, epochs=math.ceil(settings.epochs / _WARM_SHARE), grounding_epochs=grounding)
        return QPMModule(warm, head, settings)

    def _warm(self, context: Context) -> PartFeatures | None:
        """The earlier run's trained features, on this run's whitening."""
        if not (self.kept and self.kept.fits(new := self.new(context))):
            return None
        trained, vectors = self.kept.trained, self._pool(context, new.finder).vectors
        return distributed.on_first_rank(lambda: carried_over(trained, new, vectors))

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
        if isinstance(module, QPMModule) and settings.epochs < self.settings.finetune.epochs:
            n_steps = math.ceil(n_steps / _WARM_SHARE)  # These features fit the folds already.

        def answer() -> Unseen:
            start = copy.deepcopy(module)
            start.loss_weights = data.loss_weights()
            # A refit has no time to spend on the dense model, which is only there to compare with.
            most = 1 if self.kept and not isinstance(module, QPMModule) else None
            folds = [fold.turned_to(means) for fold in self._folds(context, chosen)[:most]]
            shown = progress_bar("folds", folds, show=trainers.shows_progress, unit="fold")
            with torch.random.fork_rng(devices=[]):  # Or rank 0 would go on with other random numbers than the rest.
                in_bf16 = trainers.precision == "bf16-mixed"
                return unseen_answers(start.to(context.device), shown, batch_size, n_steps, in_bf16)

        return distributed.on_first_rank(answer)

    def _folds(self, context: Context, chosen: ChosenParts) -> list[Fold]:
        if not self._refitted:
            assert chosen.folds is not None
            assert chosen.shrinkage is not None
            with torch.random.fork_rng(devices=[]):  # A resumed run gets here in a later stage, and must draw alike.
                finder = chosen.backbone(self.parts, self.encoding.encoder.blueprint.grid).finder
            pooled, n_classes = self._pool_alone(context, finder), len(self.data.catalog.class_names)
            how = chosen.folds, chosen.shrinkage.item(), chosen.blindness
            self._refitted = [*refitted(pooled.vectors, pooled.labels, n_classes, *how)]
        return self._refitted

    def _pool(self, context: Context, finder: PartFinder) -> Pooled:
        """Once for a refit's stages, since each pass over the tokens takes as long as its training."""
        if self._pooled is None:
            self.batches(context)
            self._pooled = distributed.on_first_rank(lambda: self._pool_alone(context, finder))
        return self._pooled

    def _pool_alone(self, context: Context, finder: PartFinder) -> Pooled:
        labels, columns = torch.tensor(self.data.catalog.labels("train")), []
        for some in (rows := even_sample(labels, _MOST_IMAGES)).split(POOLED_AT_ONCE):
            tokens = self.inputs(context, some.tolist())
            gates = finder(tokens.patches)
            columns.append((tokens.cls, finder.pooled(tokens.patches, gates)[0], gates.sum(dim=2)))
        return Pooled(rows, labels[rows], *map(torch.cat, zip(*columns, strict=True)))

    def splitter(self, qpm: QPM, data: StageData) -> Splitter:
        assert isinstance(data, PartVectors)
        joining = JoiningSplitter(super().splitter(qpm, data), qpm, data.class_means(), self.parts.join_rate)
        assert isinstance(qpm.backbone, PartFeatures)
        if self.kept and self.kept.fits(qpm.backbone):
            return KeepingSplitter(joining, self.kept.named_owners(qpm.selected))
        return joining

    def _chosen(self, context: Context) -> ChosenParts:
        return ChosenParts(**read_result(context.run.path / _PARTS_FILE))

    def _discover(self, context: Context) -> dict[str, float]:
        self.batches(context)
        if source := self.settings.dense.from_run:
            log.info("  taken from %s", source)
            chosen = ChosenParts(**read_result(source.expanduser() / _PARTS_FILE))
        elif self.kept:
            chosen = self._keep(context, self.kept)
        else:
            chosen = distributed.on_first_rank(lambda: self._choose(context))
        write_result(context.run.path / _PARTS_FILE, {k: v for k, v in vars(chosen).items() if v is not None})
        context.log(metrics := {"parts/count": float(chosen.projection.flatten(1).any(dim=1).sum())})
        return metrics

    def _keep(self, context: Context, kept: KeptParts) -> ChosenParts:
        """The parts keep their places and their numbers. A banned one reads nothing."""
        finder = kept.finder(self.encoding.encoder.blueprint.grid)
        pooled, earlier = self._pool(context, finder), self.corrected.plan.earlier

        def gates_of(rows: list[int]) -> Tensor:
            return distributed.on_first_rank(
                lambda: finder(self.inputs(context, rows).patches).unflatten(2, finder.grid)
            )

        def vectors_of(samples: list[Sample]) -> Tensor:
            tokens = self.encoding.of_others(context, samples).tokens_of("train", range(len(samples)))
            return finder.pooled(tokens.patches)[0]

        blindness = kept.blindness(pooled, gates_of, vectors_of, self.parts.ban_strength)
        assert earlier is not None
        chosen = read_result(earlier.path / _PARTS_FILE).get("shrinkage", torch.tensor(_USUAL_SHRINKAGE)).item()
        shrinkage = chosen if self.parts.shrinkage is None else self.parts.shrinkage

        def fit() -> ChosenParts:
            folds, n_classes = folds_among(self.data, pooled.rows, pooled.cls), len(self.data.catalog.class_names)
            found, self._refitted = whitened_parts(
                finder, pooled.vectors, pooled.labels, n_classes, folds, shrinkage, blindness
            )
            return found

        return distributed.on_first_rank(fit)

    def _choose(self, context: Context) -> ChosenParts:
        labels = torch.tensor(self.data.catalog.labels("train"))
        rows = even_sample(labels, _MOST_IMAGES)

        def tokens_of(places: Tensor) -> Tokens:
            return self.inputs(context, rows[places].tolist())

        chosen, self._refitted = choose_parts(
            tokens_of,
            labels[rows],
            len(self.data.catalog.class_names),
            lambda cls: folds_among(self.data, rows, cls),
            self.parts,
            self.encoding.encoder.blueprint.grid,
            context.seed,
        )
        return chosen
