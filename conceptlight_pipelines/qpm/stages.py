"""The stages that make a calibrated MonoQPM."""

import logging
import re
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from callbacks.conformal import ConformalEvaluation
from callbacks.progress import TimeEstimate
from callbacks.splitting import FeatureSplitting
from conceptlight import distributed, inference, progress
from conceptlight.errors import InputError
from conceptlight.io.files import require_disk
from conceptlight.io.pixel_ranges import WHOLE_RANGES, PixelRanges
from conceptlight.models.backbone import BackboneSettings
from conceptlight.qpm.feature_views import ViewSettings
from conceptlight.qpm.model import DenseModel
from conceptlight.qpm.pretrained import adopt_classifier
from conceptlight.qpm.recording import BYTES_PER_CODE_VALUE
from conceptlight.qpm.stored import StoredQPM
from conceptlight.runs.run_state import differences, keeps_old_split, read_state
from conceptlight.runs.study import GroundTruth, Study
from conceptlight.settings import neutral_values
from conceptlight_pipelines.pipeline import Pipeline
from conceptlight_pipelines.qpm import assigning, summary, trying
from conceptlight_pipelines.qpm.assigning import AssignSettings
from conceptlight_pipelines.qpm.backbones import BackboneKind
from conceptlight_pipelines.qpm.report import qpm_findings
from conceptlight_pipelines.qpm.run_images import RunImages
from conceptlight_pipelines.qpm.settings import QPMSettings
from conceptlight_pipelines.qpm.workspace import WORKSPACE
from conceptlight_pipelines.reporting import publishing as reporting
from conceptlight_pipelines.runner import Stage, StageRunner
from conceptlight_pipelines.runs.run_folder import RunFolder
from datamodules.stored_split import SPLIT_FILE, StoredSplit
from lightning_modules.dense import DenseModule
from lightning_modules.qpm import QPMModule
from lightning_modules.settings import DenseSettings, FinetuneSettings
from splitters import MonoQPMSplitter, Splitter, WardSplitter

log = logging.getLogger("conceptlight")

_DENSE_FILE = "checkpoints/dense/weights.safetensors"
_HEAD_FILE = "checkpoints/assign/head.safetensors"
_OF_THE_DENSE_MODEL = re.compile(
    r"training_(images|contents)|data\.(image_size|pixel_range|batch_size|augmentation|class_weights).*"
    r"|(backbone|adapter)\..*|encoder|encode\.cache|dense\.(?!from_run).*|trainer\..*"
)


class QPMPipeline(Pipeline):
    """dense -> assign -> finetune, whose callbacks split and calibrate -> split, for other splitters -> report.

    On a frozen encoder, encode -> probe come first.
    """

    workspace = WORKSPACE

    def __init__(self, settings: QPMSettings) -> None:
        super().__init__(settings)
        self.neutral = neutral_values(settings)
        self.backbone: BackboneSettings = settings.backbone
        self.kind = BackboneKind.of(settings)
        self.dense: DenseSettings = settings.dense
        self.assign: AssignSettings = settings.assign
        self.finetune: FinetuneSettings = settings.finetune
        self.splitter: MonoQPMSplitter = settings.split.monoqpm
        self.split_every_n_epochs: int = settings.split.every_n_epochs
        self.others: list[Splitter] = settings.split.others or []
        self.similarity: ViewSettings = settings.split.similarity
        self._has_estimated = False
        dense_title = "Training the dense model" if self.dense.epochs else "Evaluating the pretrained classifier"
        self.stages = [
            *self.kind.first_stages(),
            Stage("dense", dense_title, self._train_dense),
            Stage("assign", "Choosing each class's features", self._assign),
            Stage("finetune", "Fine-tuning the QPM and splitting its features", self._finetune),
            Stage("report", "Drawing the report" if self.report.draw else "Leaving the report out", self._report),
        ]
        if self.others or self.similarity.encoder:
            self.stages.insert(-1, Stage("split", "Comparing splitters", self._try_others))

    def shorten(self) -> None:
        super().shorten()
        self.assign = replace(self.assign, time_limit=0)

    def check(self) -> None:
        self.kind.check()
        self.assign.sizes(self.kind.n_features, self._n_classes)
        names = [trying.checked_name(each.name, f"The name of {type(each).__name__}") for each in self.others]
        for number, name in enumerate(names):
            if name in (*trying.TAKEN_NAMES, *names[:number]):
                raise InputError(
                    f"split.others: the name {name} is taken. Give that splitter another, or try it with "
                    "`conceptlight split`, which numbers them."
                )
        self._n_code_values = sum(self.kind.code_widths)  # Last, since it may download an encoder.

    def fingerprints(self) -> dict[str, Any]:
        return super().fingerprints() | self.kind.fingerprints()

    def check_new_run(self, settings: Mapping[str, Any]) -> None:
        self._fetch_encoders()
        if self.dense.from_run is None:
            self._new_dense_module()
            return
        source = self.dense.from_run.expanduser()
        if not (source / "state.json").is_file() or "dense" not in (state := read_state(source)).stages:
            raise InputError(f"dense.from_run: {source} has no finished dense stage. Name a QPM's run folder.")
        # With other training images, some that it has seen could be held out here.
        theirs, ours = (
            {k: v for k, v in each.items() if _OF_THE_DENSE_MODEL.fullmatch(k)} for each in (state.settings, settings)
        )
        changes = differences(theirs, ours, self.neutral)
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
            needed = len(self.data.catalog.of("train")) * self._n_code_values * BYTES_PER_CODE_VALUE
            needed += needed // n_ranks if n_ranks > 1 else 0  # While a rank's rows are appended to the others'.
            earlier = Study(run.path / "study").codes
            needed -= earlier.stat().st_size if earlier.exists() else 0
            require_disk(run.path, needed, "file of activation codes", "Free some space, or pass another --run_dir.")

    def _fetch_encoders(self) -> None:
        for splitter in self.others:
            splitter.prefetch_weights()
        if self.similarity.encoder:
            self.similarity.build_encoder()

    def fetch_weights(self) -> None:
        self._fetch_encoders()
        if self.dense.from_run is None or self.backbone.is_frozen:
            self.kind.new()

    def summary(self, metrics: Mapping[str, float]) -> str:
        return summary.of_qpm(metrics, self.conformal.alpha)

    def _train_dense(self, runner: StageRunner) -> dict[str, float]:
        source, data = self.dense.from_run, self.kind.batches(runner)
        module = DenseModule(self.kind.untrained(), self._n_classes, self.dense) if source else self._new_dense_module()
        evaluation = ConformalEvaluation(self.conformal, runner.seed)
        if source:
            log.info("  taken from %s", source)
            module.model.load_state_dict(runner.read(source.expanduser() / _DENSE_FILE))
        else:
            self.kind.initialise(module.model.backbone, runner)
        if source or not self.dense.epochs:
            runner.train(module, 0, [evaluation], data)
        else:
            runner.train(module, self.dense.epochs, [evaluation, *self._time_estimate(runner)], data)
        runner.write(runner.run.path / _DENSE_FILE, module.model.state_dict())
        runner.keep_answers("dense", evaluation.logits)
        return evaluation.metrics

    def _assign(self, runner: StageRunner) -> dict[str, float]:
        model = self._trained_dense_model(runner).to(runner.trainers.device)
        shows = runner.trainers.shows_progress
        loader = self.kind.batches(runner).evaluation_loader("train", runner.trainers.device)
        statistics = inference.feature_statistics(model, loader, "train images" if shows else None)
        solution = assigning.solve(statistics, self.assign, runner.seed, shows)
        runner.write(runner.run.path / _HEAD_FILE, assigning.qpm_head(statistics, solution))
        if runner.logger:
            for restart, objective in enumerate(solution.history, start=1):
                runner.logger.log_metrics({"assign/objective": objective, "assign/restart": restart}, step=restart)
        return {}

    def _finetune(self, runner: StageRunner) -> dict[str, float]:
        catalog = self.data.catalog
        dense = self._trained_dense_model(runner)
        dense_weights = dense.class_weights.detach().numpy()
        baselines = [WardSplitter(dense_weights, splits) for splits in (1, 2)]
        module = QPMModule(dense.backbone, runner.read(runner.run.path / _HEAD_FILE), self.finetune)
        truth = GroundTruth(catalog.class_similarity(), catalog.mixed_origins(), catalog.attributes)
        splitters = [self.splitter, *baselines]
        splitting = FeatureSplitting(splitters, self.split_every_n_epochs, truth, dense_weights, runner.study.codes)
        evaluation = ConformalEvaluation(self.conformal, runner.seed, splitting)
        callbacks = [splitting, evaluation, *self._time_estimate(runner)]
        runner.train(module, self.finetune.epochs, callbacks, self.kind.batches(runner))

        concepts, training = splitting.splits[self.splitter.name], splitting.training
        assert training is not None
        trying.say_what_is_left_whole(concepts)
        qpm, device = module.model.to(runner.trainers.device).eval(), runner.trainers.device
        model = StoredQPM(
            qpm=self.kind.whole(module.model),
            concepts=concepts,
            class_names=catalog.class_names,
            preprocessing=self.data.preprocessing,
            calibration_features=evaluation.features.calibration,
            calibration_labels=evaluation.features.calibration_labels,
            **runner.familiarity(qpm, self.kind.batches(runner)),
        )
        runner.keep_answers("qpm", evaluation.features)
        distributed.on_first_rank(lambda: runner.study.write_qpm(training, concepts, truth))
        runner.keep_model(model, training.features, lambda rows: qpm(self.kind.inputs(runner, rows).to(device)).maps)
        return splitting.metrics | evaluation.metrics

    def _try_others(self, runner: StageRunner) -> dict[str, float]:
        def work() -> dict[str, float]:
            bench = trying.Bench(runner.study, self._images(runner), self.analysis, self.similarity)
            metrics = dict(bench.own_similarities)
            for splitter, spec in zip(self.others, runner.run.state.settings["split.others"] or [], strict=True):
                trial = bench.trial(bench.split(splitter), splitter.name, spec)
                trial.write(runner.study.others)
                log.info("  %s: %d concepts", trial.name, len(trial.concepts))
                metrics |= trial.metrics
            return metrics

        with progress.showing(runner.trainers.shows_progress):
            metrics = distributed.on_first_rank(work)
        if runner.logger:
            runner.logger.log_metrics(metrics)
        return metrics

    def _report(self, runner: StageRunner) -> dict[str, float]:
        if self.report.draw:
            images = self._images(runner)
            distributed.on_first_rank(lambda: reporting.publish(qpm_findings(runner, self.analysis, images), runner))
        return {}

    def _images(self, runner: StageRunner) -> RunImages:
        # The command `report` needs few images, and so does not fill a cache that has gone.
        tokens_of = partial(self.kind.inputs, runner) if self.kind.has_tokens_at_hand else None
        trusts_code = self.backbone.class_path is not None
        return RunImages(runner.run.model, self.data, runner.trainers.device, trusts_code, tokens_of)

    @property
    def _n_classes(self) -> int:
        return len(self.data.catalog.class_names)

    def _new_dense_module(self) -> DenseModule:
        module = DenseModule(self.kind.new(), self._n_classes, self.dense)
        if not self.dense.epochs:
            catalog = self.data.catalog
            rows = [catalog.listed_names.index(name) for name in catalog.class_names]
            adopt_classifier(module.model, rows, len(catalog.listed_names))
        return module

    def _trained_dense_model(self, runner: StageRunner) -> DenseModel:
        model = DenseModel(self.kind.untrained(), self._n_classes)
        model.load_state_dict(runner.read(runner.run.path / _DENSE_FILE))
        return model

    def _time_estimate(self, runner: StageRunner) -> list[TimeEstimate]:
        """For the first stage that trains in this process, and nothing for a later one."""
        if self._has_estimated:
            return []
        self._has_estimated = True

        def passes(epochs: int, every: int) -> int:
            return min(epochs, 1 + ((epochs - 1) // every if every else 0))

        dense = 0 if "dense" in runner.run.state.stages else runner.trainers.epochs(self.dense.epochs)
        finetune = runner.trainers.epochs(self.finetune.epochs)
        of, every = self.data.catalog.of, self.conformal.every_n_epochs
        images = (
            len(of("train")) * (passes(dense, 0) + passes(finetune, self.split_every_n_epochs))
            + len(of("calibration") + of("test")) * (passes(dense, every) + passes(finetune, every))
            + len(of("validation")) * (dense + finetune)
        )
        return [TimeEstimate(later_epochs=finetune if dense else 0, evaluation_batches=images / self.data.batch_size)]


def _is_on_scale_of(run: Path, ranges: PixelRanges) -> bool:
    """Whether the run scaled each kind of deep image that has one of these ranges by it."""
    theirs = StoredSplit.read(run / SPLIT_FILE).ranges if (run / SPLIT_FILE).exists() else WHOLE_RANGES
    return all(ranges.of_kind(is_float) in (None, theirs.of_kind(is_float)) for is_float in (False, True))
