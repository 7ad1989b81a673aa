"""The stages that make a calibrated DOT-CBM."""

import hashlib
import json
import logging
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from callbacks.concepts import ConceptEvaluation
from callbacks.conformal import ConformalEvaluation
from callbacks.progress import TimeEstimate
from conceptlight import distributed, inference
from conceptlight.dotcbm.keypoints import PartFinder, fit_part_finder
from conceptlight.dotcbm.model import DOTCBM
from conceptlight.dotcbm.report.findings import DOTCBMFindings
from conceptlight.dotcbm.stored import StoredDOTCBM
from conceptlight.encoders.base import ImageEncoder
from conceptlight.encoders.choice import check_text_encoder, embed_concepts
from conceptlight.transport.solver import NotConvergedWarning
from conceptlight_pipelines.dotcbm import concept_inputs, summary
from conceptlight_pipelines.dotcbm.settings import DOTCBMSettings
from conceptlight_pipelines.dotcbm.workspace import WORKSPACE
from conceptlight_pipelines.encoding import Encoding, progress_title, train_linear
from conceptlight_pipelines.pipeline import Pipeline
from conceptlight_pipelines.reporting import publishing as reporting
from conceptlight_pipelines.runner import Stage, StageRunner
from conceptlight_pipelines.runs.run_folder import RunFolder
from datamodules.loaders.augmentation import Augmentation
from datamodules.loaders.encoded import EncodedImages
from datamodules.loaders.features import FeatureTables
from lightning_modules.concepts import ConceptsModule
from lightning_modules.linear import LinearModule

log = logging.getLogger("conceptlight")


_EMBEDDINGS_FILE = "checkpoints/encode/concepts.safetensors"


class DOTCBMPipeline(Pipeline):
    """encode -> probe -> concepts -> head, whose callback calibrates -> report."""

    workspace = WORKSPACE

    def __init__(self, settings: DOTCBMSettings) -> None:
        super().__init__(settings)
        self.settings = settings
        self.encoding = Encoding("image_encoder", settings.image_encoder, settings.encode, self.data)
        self.stages = [
            Stage("encode", "Encoding the images and the concepts", self._encode),
            self.encoding.probe_stage(settings.probe, self.conformal),
            Stage("concepts", "Learning the concepts", self._train_concepts),
            Stage("head", "Training the head and calibrating", self._train_head),
            Stage("report", "Correcting concepts and drawing the report", self._report),
        ]

    def check(self) -> None:
        catalog, settings = self.data.catalog, self.settings
        self.concepts = concept_inputs.concepts_for(catalog, settings.concept_set)
        self.keypoints = concept_inputs.keypoint_images(
            catalog, self.concepts, settings.keypoints.images, settings.seed_everything
        )
        if getattr(self.data, "keypoints", None) and not settings.keypoints.images:
            log.warning("data.keypoints is only scored, not learnt from, while keypoints.images is 0. Try 20.")
        if settings.encode.cache and self.data.augmentation != Augmentation():
            log.warning("data.augmentation has no effect on cached features. To use it, pass --encode.cache false.")
        self.test_parts = concept_inputs.parts_in(catalog.of("test"), self.concepts, log.isEnabledFor(logging.INFO))

    def fingerprints(self) -> dict[str, str]:
        keypoints = hashlib.sha256(json.dumps([self.keypoints, self.test_parts]).encode()).hexdigest()
        own = {"concepts": self.concepts.fingerprint(), "keypoints": keypoints, "encoder": self._encoder.weights_digest}
        return super().fingerprints() | own

    def check_new_run(self, settings: Mapping[str, Any]) -> None:
        check_text_encoder(self.settings.text_encoder, self.concepts.names)

    def fetch_weights(self) -> None:
        _ = self._encoder
        embed_concepts(self.settings.text_encoder, ["wing"])

    def summary(self, metrics: Mapping[str, float]) -> str:
        return summary.of_dotcbm(metrics, self.conformal.alpha, self.settings.bottleneck, len(self.keypoints))

    def _encode(self, runner: StageRunner) -> dict[str, float]:
        placed = sum(part is not None for part in self.concepts.parts)
        log.info("  %d concepts%s", len(self.concepts.names), f", {placed} of them about a marked part" * bool(placed))
        embeddings = distributed.on_first_rank(lambda: embed_concepts(self.settings.text_encoder, self.concepts.names))
        runner.write(runner.run.path / _EMBEDDINGS_FILE, {"embeddings": embeddings})
        self.encoding.tokens(runner)
        return {}

    def _train_concepts(self, runner: StageRunner) -> dict[str, float]:
        data, settings = self.encoding.tokens(runner), self.settings.concepts
        finder = distributed.on_first_rank(lambda: self._part_finder(data))
        tables = runner.read(runner.run.path / _EMBEDDINGS_FILE)["embeddings"], torch.tensor(self.concepts.values)
        model = DOTCBM(self.settings.bottleneck, self._encoder.width, *tables, finder)
        module = ConceptsModule(model, settings, self.settings.keypoints.weight)
        grid = self._encoder.blueprint.grid
        evaluation = ConceptEvaluation(self.concepts, self.test_parts, grid, self.settings.localization)
        # The head and the report each pass over the images once more.
        estimate = TimeEstimate(0, evaluation_batches=2 * len(self.data.catalog.samples) / self.data.batch_size)
        with _one_convergence_warning():
            runner.train(module, settings.epochs, [evaluation, estimate], data)
        runner.write(_weights_file(runner.run, "concepts"), model.state_dict())
        return evaluation.metrics

    def _train_head(self, runner: StageRunner) -> dict[str, float]:
        model = self._model_after("concepts", runner)
        module, width = LinearModule("dotcbm", model.head, self.settings.head), len(self.concepts.names)
        with self.encoding.tables(runner, "head", width, partial(inference.features, model)) as features:
            data = FeatureTables(self.data, features, module.settings.min_steps)
            evaluation = train_linear(runner, module, data, self.conformal)
            self._keep(runner, model, evaluation, features["train"])
        return evaluation.metrics

    def _keep(self, runner: StageRunner, model: DOTCBM, evaluation: ConformalEvaluation, training: Tensor) -> None:
        stored = StoredDOTCBM(
            encoder=self._encoder,
            dotcbm=model,
            concept_names=self.concepts.names,
            concept_parts=self.concepts.parts,
            class_names=self.data.catalog.class_names,
            preprocessing=self.data.preprocessing,
            calibration_features=evaluation.features.calibration,
            calibration_labels=evaluation.features.calibration_labels,
            **runner.familiarity(model, self.encoding.tokens(runner)),
        )
        runner.write(_weights_file(runner.run, "head"), model.state_dict())
        data, grid = self.encoding.tokens(runner), self._encoder.blueprint.grid
        model.cpu().eval()
        runner.keep_model(
            stored, training.numpy(), lambda rows: model(data.tokens_of("train", rows)).maps.unflatten(2, grid)
        )

    def _report(self, runner: StageRunner) -> dict[str, float]:
        from conceptlight_pipelines.dotcbm.report import Report  # matplotlib is slow to import.

        model, data = self._model_after("head", runner), self.encoding.tokens(runner)
        test = inference.predict(model, data.evaluation_loader("test"), progress_title(runner, "test"))
        report = Report(model.cpu().eval(), self.concepts, data, runner.run.figures, runner.logger)

        def work() -> dict[str, float]:
            heatmaps = report.heatmaps(self.test_parts, self.settings.localization)
            metrics, curves = report.interventions(test, runner.seed)
            if self.report.draw:
                logits = {name: runner.study.held_out(name) for name in ("probe", "dotcbm")}
                findings = DOTCBMFindings(
                    **reporting.shared_findings(runner, self.analysis, logits, runner.run.metrics | metrics),
                    concept_names=self.concepts.names,
                    concept_parts=self.concepts.parts,
                    class_concepts=model.class_concepts.numpy(),
                    head_weights=model.head.linear.weight.detach().numpy(),
                    heatmaps=heatmaps,
                    interventions=curves,
                )
                reporting.publish(findings, runner)
            return metrics

        return distributed.on_first_rank(work)

    @property
    def _encoder(self) -> ImageEncoder:
        return self.encoding.encoder

    def _part_finder(self, data: EncodedImages) -> PartFinder | None:
        if not self.keypoints:
            return None
        patches, parts = data.tokens_of("train", list(self.keypoints)).patches, list(self.keypoints.values())
        grid, prior_share = self._encoder.blueprint.grid, self.settings.keypoints.prior_share
        finder = fit_part_finder(patches, parts, self.concepts.parts, grid, prior_share)
        log.info("  learnt %d parts from the keypoints of %d training images", len(finder.weight), len(parts))
        return finder

    def _model_after(self, stage: str, runner: StageRunner) -> DOTCBM:
        weights = runner.read(_weights_file(runner.run, stage))
        return DOTCBM.from_weights(self.settings.bottleneck, weights).to(runner.trainers.device)


@contextmanager
def _one_convergence_warning() -> Iterator[None]:
    """In the config's words. Lightning resets Python's record of what was shown, so it would come at every step."""
    show = warnings.showwarning

    def once(message: Any, category: type[Warning], *args: Any, **options: Any) -> None:
        if category is not NotConvergedWarning:
            return show(message, category, *args, **options)
        warnings.filterwarnings("ignore", category=NotConvergedWarning)
        log.warning("Sinkhorn did not converge on some images. Raise bottleneck.max_iterations or bottleneck.epsilon.")

    warnings.showwarning = once
    try:
        yield
    finally:
        warnings.showwarning = show


def _weights_file(run: RunFolder, stage: str) -> Path:
    return run.stage_folder(stage) / "weights.safetensors"
