"""The stages that make a calibrated MonoQPM."""

import copy
import logging
import re
from collections.abc import Mapping
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from lightning import Callback
from torch import Tensor

from callbacks.conformal import ConformalEvaluation
from callbacks.progress import TimeEstimate
from callbacks.splitting import FeatureSplitting
from conceptlight import distributed, progress
from conceptlight.arrays import Array
from conceptlight.errors import InputError
from conceptlight.io.files import require_disk
from conceptlight.io.pixel_ranges import WHOLE_RANGES, PixelRanges
from conceptlight.io.row_file import open_rows
from conceptlight.models.adapter import TokenReader
from conceptlight.models.backbone import Backbone
from conceptlight.qpm.model import DenseModel
from conceptlight.qpm.pretrained import adopt_classifier
from conceptlight.qpm.recording import BYTES_PER_CODE_VALUE
from conceptlight.qpm.stored import StoredQPM
from conceptlight.qpm.study import GroundTruth, QPMStudy, Training
from conceptlight.runs.run_state import differences, keeps_old_split, read_state
from conceptlight.settings import neutral_values
from conceptlight_pipelines import storing, training
from conceptlight_pipelines.pipeline import Pipeline
from conceptlight_pipelines.qpm import summary, trying
from conceptlight_pipelines.qpm.backbones import Adapted, BackboneKind, FineTuned, Frozen
from conceptlight_pipelines.qpm.corrected import CorrectedQPM
from conceptlight_pipelines.qpm.named import Named
from conceptlight_pipelines.qpm.parts import Parts
from conceptlight_pipelines.qpm.report import qpm_findings
from conceptlight_pipelines.qpm.run_images import RunImages
from conceptlight_pipelines.qpm.settings import QPMSettings
from conceptlight_pipelines.qpm.workspace import WORKSPACE
from conceptlight_pipelines.reporting import publishing as reporting
from conceptlight_pipelines.runner import Context, Stage, read_result, write_result
from conceptlight_pipelines.runs.run_folder import RunFolder
from conceptlight_pipelines.tuning import StageData, tune
from datamodules.stored_split import SPLIT_FILE, StoredSplit
from lightning_modules.dense import DenseModule
from splitters import WardSplitter
from splitters.trained import split_features

log = logging.getLogger("conceptlight")

_DENSE_FILE = "checkpoints/dense/weights.safetensors"
_HEAD_FILE = "checkpoints/assign/head.safetensors"
_OF_THE_DENSE_MODEL = re.compile(
    r"training_(images|contents)|data\.(image_size|pixel_range|batch_size|augmentation|class_weights).*"
    r"|(backbone|adapter)\..*|parts\.(?!join_rate).*|encoder|encode\.cache|dense\.(?!from_run).*|trainer\..*|callbacks"
    r"|scaling\..*|corrections"
)


class QPMPipeline(Pipeline):
    """dense -> assign -> finetune, which also splits and calibrates -> split, for other splitters -> report.

    On a frozen encoder, encode -> probe come first, and then the stage that discovers any parts. A refit leaves the
    probe until its model is stored.
    """

    settings_class = QPMSettings
    workspace = WORKSPACE

    def __init__(self, settings: QPMSettings) -> None:
        super().__init__(settings)
        self.settings, self.dense, self.kind = settings, settings.dense, kind_of(settings)
        self.corrected = CorrectedQPM(settings.corrected)
        self.encoding = self.kind.encoding if isinstance(self.kind, Frozen) else None
        self.others = settings.split.others or []
        dense_title = "Training the dense model" if self.dense.epochs else "Evaluating the pretrained classifier"
        self.stages = [
            *self.kind.first_stages(),
            Stage("dense", dense_title, self._train_dense),
            *self.kind.stages_after_dense(self._trained_dense_model),
            Stage("assign", "Choosing each class's features", self._assign),
            Stage("finetune", "Fine-tuning the QPM and splitting its features", self._finetune),
            Stage("report", "Drawing the report" if self.report.draw else "Leaving the report out", self._report),
        ]
        if self.others or self.settings.split.similarity.encoder:
            self.stages.insert(-1, Stage("split", "Comparing splitters", self._try_others))
        if self.plan.earlier:  # Someone is waiting for the new model, which needs nothing of the probe.
            self.stages[:-1] = sorted(self.stages[:-1], key=lambda stage: stage.name == "probe")

    def check(self) -> None:
        self.kind.check()
        self.settings.assign.sizes(self.kind.n_features, self._n_classes)
        names = [trying.checked_name(each.name, f"The name of {type(each).__name__}") for each in self.others]
        for number, name in enumerate(names):
            if name in (*trying.TAKEN_NAMES, *names[:number]):
                raise InputError(
                    f"split.others: the name {name} is taken. Give that splitter another, or try it with "
                    "`conceptlight split`, which numbers them."
                )
        _ = self.kind.code_widths  # Last, since it may download an encoder.

    def fingerprints(self) -> dict[str, Any]:
        return super().fingerprints() | self.kind.fingerprints()

    def check_new_run(self, settings: Mapping[str, Any]) -> None:
        self.kind.check_corrections() if isinstance(self.kind, Parts) else self.corrected.check_maps()
        if self.dense.from_run is None:
            self._fetch_encoders()
            if self.dense.epochs:
                self.kind.check_new()
            else:
                self._new_dense_module(Backbone(self.settings.backbone, self.data.height_and_width))
            return
        self.fetch_weights()
        source = self.dense.from_run.expanduser()
        if not (source / "state.json").is_file() or "dense" not in (state := read_state(source)).stages:
            raise InputError(f"dense.from_run: {source} has no finished dense stage. Name a QPM's run folder.")
        # With other training images, some that it has seen could be held out here.
        theirs, ours = (
            {k: v for k, v in each.items() if _OF_THE_DENSE_MODEL.fullmatch(k)} for each in (state.settings, settings)
        )
        changes = differences(theirs, ours, neutral_values(self.settings))
        if self.data.listing.scan.extents() and not _is_on_scale_of(source, self.data.split.ranges):
            changes = changes or "its images were scaled to 8 bits otherwise"
        if changes and self.data.split.is_mended and keeps_old_split(source):
            raise InputError(
                f"The dense model of {source} is not this config's: {changes}. That run is from before copies, groups "
                "and bit depths counted. If its settings are these, drop dense.from_run, or give sweep a new --out."
            )
        if changes:
            raise InputError(
                f"dense.from_run: the dense model of {source} is not this config's: {changes}. "
                "Use that run's data, data.seed and these settings, or leave dense.from_run out."
            )

    def check_disk(self, run: RunFolder, n_ranks: int) -> None:
        if "finetune" not in run.state.stages:
            needed = len(self.data.catalog.of("train")) * self.kind.n_code_values * BYTES_PER_CODE_VALUE
            needed += needed // n_ranks if n_ranks > 1 else 0  # While a rank's rows are appended to the others'.
            earlier = QPMStudy(run.path / "study").codes
            needed -= earlier.stat().st_size if earlier.exists() else 0
            require_disk(run.path, needed, "file of activation codes", "Free some space, or pass another --run_dir.")

    def _fetch_encoders(self) -> None:
        for splitter in self.others:
            splitter.prefetch_weights()
        if self.settings.split.similarity.encoder:
            self.settings.split.similarity.build_encoder()

    def fetch_weights(self) -> None:
        self._fetch_encoders()
        if self.dense.from_run is None or self.settings.backbone.is_frozen:
            self.kind.check_new()

    def summary(self, metrics: Mapping[str, float]) -> str:
        return summary.of_qpm(metrics, self.conformal.alpha, self.settings.finetune.relu)

    def _train_dense(self, context: Context) -> dict[str, float]:
        if source := self.dense.from_run:
            log.info("  taken from %s", source)
            module = DenseModule(self.kind.untrained(context), self._n_classes, replace(self.dense, from_run=None))
        else:
            module = self._new_dense_module(self.kind.new(context))
        estimate = [self._time_estimate(context)] if self._dense_epochs else []
        with self._training_data(context) as data:
            unseen, epochs = self.kind.prepare(context, module, data), self._dense_epochs
            if source:
                module.model.load_state_dict(read_result(source.expanduser() / _DENSE_FILE))
            found = training.train_and_evaluate(context, module, data, epochs, self.conformal, estimate, unseen)
        write_result(context.run.path / _DENSE_FILE, module.model.state_dict())
        return found.metrics

    def _assign(self, context: Context) -> dict[str, float]:
        head, solution = self.kind.assign(context, self._trained_dense_model(context))
        write_result(context.run.path / _HEAD_FILE, head)
        for restart, objective in enumerate(solution.history, start=1):
            context.log({"assign/objective": objective, "assign/restart": restart}, restart)
        return {}

    def _finetune(self, context: Context) -> dict[str, float]:
        dense, data, study = (
            self._trained_dense_model(context),
            self.kind.batches(context),
            QPMStudy(context.study.folder),
        )
        dense_weights, truth = dense.class_weights.detach().numpy(), GroundTruth.of(data.catalog)
        module = self.kind.qpm_module(context, dense, read_result(context.run.path / _HEAD_FILE))
        with self._training_data(context) as learnt:
            unseen = self.kind.prepare(context, module, learnt)
            splitters = [self.kind.splitter(module.model, learnt), *(WardSplitter(dense_weights, n) for n in (1, 2))]
            every = self.settings.split.every_n_epochs
            callbacks: list[Callback] = [
                FeatureSplitting(None, splitters, every_n_epochs=every, at_end=False, codes_file=study.codes),
                ConformalEvaluation(settings=self.conformal, seed=context.seed, at_end=False),
            ]
            if "dense" in context.done_before or not self._dense_epochs:
                callbacks.append(self._time_estimate(context))
            log_final = training.train(context, module, learnt, module.settings.epochs, callbacks)

        qpm, batches = module.model.eval(), data.evaluation_loader("train", context.device)
        known, shows = self.kind.known_codes(context), context.trainers.shows_progress
        splitting = split_features(qpm, batches, splitters, study.codes, truth, known, shows)
        log_final(splitting.metrics)
        tunings = tune(context, module, data, self.conformal, unseen, splitting.splits)
        splits = {name: replace(split, reach=tunings[name].reach) for name, split in splitting.splits.items()}
        found = training.evaluate(context, module, data, self.conformal, tunings, splits)
        log_final(found.metrics)
        concepts, seen = splits[self.settings.split.monoqpm.name], splitting.recorded
        trying.say_what_is_left_whole(concepts)

        def write_study() -> None:
            study.write_held_out("qpm", found.features)
            answers = Training(open_rows(study.codes), *seen, qpm.assignment.numpy(force=True), dense_weights)
            parts = None if qpm.feature_parts is None else qpm.feature_parts.numpy(force=True)
            answers = replace(answers, feature_parts=parts)
            study.write_qpm(answers, concepts, truth)

        def maps_of(rows: list[int]) -> Tensor:
            return qpm(self.kind.inputs(context, rows).to(context.device)).maps

        def areas_of(rows: list[int]) -> Array:
            gates = qpm.gates(self.kind.inputs(context, rows).to(context.device))
            return gates.sum(dim=(2, 3))[:, qpm.feature_parts].numpy(force=True)

        born, of_names = self.kind.born_names(context, qpm)
        shared = storing.shared_fields(context, qpm, data, found.features)
        distributed.on_first_rank(write_study)
        model = StoredQPM(qpm=self.kind.whole(qpm), concepts=concepts, born=born, **shared)
        keeps_parts = isinstance(self.kind, Parts) and self.kind.keeps_parts
        names = distributed.on_first_rank(
            lambda: self.corrected.names(model, seen.features, context.run.path, keeps_parts)
        )
        model = replace(model, names=names)
        storing.store_model(
            context, model, data, seen.features, maps_of, None if qpm.feature_parts is None else areas_of
        )
        return splitting.metrics | found.metrics | of_names

    def _try_others(self, context: Context) -> dict[str, float]:
        def work() -> dict[str, float]:
            bench = trying.Bench(
                QPMStudy(context.study.folder), self._images(context), self.analysis, self.settings.split.similarity
            )
            metrics = dict(bench.own_similarities)
            for splitter, spec in zip(self.others, context.run.state.settings["split.others"] or [], strict=True):
                trial = bench.trial(bench.split(splitter), splitter.name, spec)
                trial.write(bench.study.others)
                log.info("  %s: %d concepts", trial.name, len(trial.concepts))
                metrics |= trial.metrics
            return metrics

        with progress.showing(context.trainers.shows_progress):
            metrics = distributed.on_first_rank(work)
        context.log(metrics)
        return metrics

    def _report(self, context: Context) -> dict[str, float]:
        if self.report.draw:
            images = self._images(context)
            distributed.on_first_rank(lambda: reporting.publish(qpm_findings(context, self.analysis, images), context))
        return {}

    def _training_data(self, context: Context) -> AbstractContextManager[StageData]:
        if isinstance(self.kind, Parts) or not self.corrected.standing.bans:
            return self.kind.training_data(context)
        more, pasted = copy.copy(self.data), distributed.on_first_rank(lambda: self.corrected.pasted)
        more.use(replace(self.data.catalog, samples=[*self.data.catalog.samples, *pasted]), self.data.split)
        return kind_of(replace(self.settings, data=more)).training_data(context)

    def _images(self, context: Context) -> RunImages:
        # The command `report` needs few images, and so does not fill a cache that has gone.
        tokens_of = partial(self.kind.inputs, context) if self.kind.has_tokens_at_hand else None
        trusts_code = self.settings.backbone.class_path is not None
        return RunImages(context.run.model, self.data, context.device, trusts_code, tokens_of)

    @property
    def _n_classes(self) -> int:
        return len(self.data.catalog.class_names)

    @property
    def _dense_epochs(self) -> int:
        return 0 if self.dense.from_run else self.dense.epochs

    def _new_dense_module(self, backbone: Backbone | TokenReader) -> DenseModule:
        module = DenseModule(backbone, self._n_classes, self.dense)
        if not self.dense.epochs:
            catalog = self.data.catalog
            rows = [catalog.listed_names.index(name) for name in catalog.class_names]
            adopt_classifier(module.model, rows, len(catalog.listed_names))
        return module

    def _trained_dense_model(self, context: Context) -> DenseModel:
        model = DenseModel(self.kind.untrained(context), self._n_classes)
        model.load_state_dict(read_result(context.run.path / _DENSE_FILE))
        return model

    def _time_estimate(self, context: Context) -> TimeEstimate:
        """For the first stage that trains in this process."""

        def passes(epochs: int, every: int) -> int:
            return min(epochs, 1 + ((epochs - 1) // every if every else 0))

        dense = 0 if "dense" in context.run.state.stages else context.trainers.epochs(self.dense.epochs)
        finetune = context.trainers.epochs(self.settings.finetune.epochs)
        of, every = self.data.catalog.of, self.conformal.every_n_epochs
        images = (
            len(of("train")) * (passes(dense, 0) + passes(finetune, self.settings.split.every_n_epochs))
            + len(of("calibration") + of("test")) * (passes(dense, every) + passes(finetune, every))
            + len(of("validation")) * (dense + finetune)
        )
        batches = images / context.trainers.batching.usual
        return TimeEstimate(later_epochs=finetune if dense else 0, evaluation_batches=batches)


def kind_of(settings: QPMSettings) -> BackboneKind:
    if settings.naming.model:
        if not (settings.backbone.is_frozen and settings.parts.count):
            raise InputError(
                "Features are named by their parts, which takes parts.count and a vision transformer as backbone. "
                "Start from folder_named_qpm.yaml, or set naming to its defaults."
            )
        return Named(settings)
    if not settings.backbone.is_frozen:
        return FineTuned(settings)
    return Parts(settings) if settings.parts.count else Adapted(settings)


def _is_on_scale_of(run: Path, ranges: PixelRanges) -> bool:
    """Whether the run scaled each kind of deep image that has one of these ranges by it."""
    theirs = StoredSplit.read(run / SPLIT_FILE).ranges if (run / SPLIT_FILE).exists() else WHOLE_RANGES
    return all(ranges.of_kind(is_float) in (None, theirs.of_kind(is_float)) for is_float in (False, True))
