"""The stages that make a calibrated DOT-CBM."""

import hashlib
import json
import logging
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import torch

from callbacks.concepts import ConceptEvaluation
from callbacks.progress import TimeEstimate
from conceptlight import distributed, inference
from conceptlight.dotcbm.concept_set import ConceptSet
from conceptlight.dotcbm.evaluation import ConceptTest
from conceptlight.dotcbm.keypoints import PartFinder, fit_part_finder
from conceptlight.dotcbm.model import DOTCBM
from conceptlight.dotcbm.report.findings import DOTCBMFindings
from conceptlight.dotcbm.stored import StoredDOTCBM
from conceptlight.encoders.base import ImageEncoder
from conceptlight.encoders.choice import check_text_encoder, embed_concepts
from conceptlight.transport.solver import NotConvergedWarning
from conceptlight_pipelines import storing, training
from conceptlight_pipelines.dotcbm import summary
from conceptlight_pipelines.dotcbm.concept_inputs import ConceptInputs
from conceptlight_pipelines.dotcbm.settings import DOTCBMSettings
from conceptlight_pipelines.dotcbm.workspace import WORKSPACE
from conceptlight_pipelines.encoding import Encoding
from conceptlight_pipelines.pipeline import Pipeline
from conceptlight_pipelines.probing import probe_stage
from conceptlight_pipelines.reporting import publishing as reporting
from conceptlight_pipelines.runner import Context, Stage, read_result, write_result
from conceptlight_pipelines.runs.run_folder import RunFolder
from datamodules.loaders.augmentation import Augmentation
from datamodules.loaders.encoded import EncodedImages
from datamodules.loaders.features import FeatureTables
from lightning_modules.dotcbm import DOTCBMModule
from lightning_modules.linear import LinearModule

log = logging.getLogger("conceptlight")


_EMBEDDINGS_FILE = "checkpoints/encode/concepts.safetensors"


class DOTCBMPipeline(Pipeline):
    """encode -> probe -> concepts -> head, which also calibrates -> report."""

    settings_class = DOTCBMSettings
    workspace = WORKSPACE

    def __init__(self, settings: DOTCBMSettings) -> None:
        super().__init__(settings)
        self.settings = settings
        self.encoding = Encoding("image_encoder", settings.image_encoder, settings.encode, self.data)
        self._inputs_of = lru_cache(maxsize=1)(partial(ConceptInputs.of, settings.concept_set))  # It is long work.
        self.stages = [
            Stage("encode", "Encoding the images and the concepts", self._encode),
            probe_stage(self.encoding, settings.probe, self.conformal),
            Stage("concepts", "Learning the concepts", self._train_concepts),
            Stage("head", "Training the head and calibrating", self._train_head),
            Stage("report", "Correcting concepts and drawing the report", self._report),
        ]

    def check(self) -> None:
        settings, _ = self.settings, self._inputs
        if getattr(self.data, "keypoints", None) and not settings.keypoints.images:
            log.warning("data.keypoints is only scored, not learnt from, while keypoints.images is 0. Try 20.")
        if settings.encode.cache and self.data.augmentation != Augmentation():
            log.warning("data.augmentation has no effect on cached features. To use it, pass --encode.cache false.")

    def fingerprints(self) -> dict[str, str]:
        keypoints = hashlib.sha256(json.dumps([self._inputs.keypoints, self._inputs.test_parts]).encode()).hexdigest()
        own = {"concepts": self.concepts.fingerprint(), "keypoints": keypoints, "encoder": self._encoder.weights_digest}
        return super().fingerprints() | own

    def check_new_run(self, settings: Mapping[str, Any]) -> None:
        check_text_encoder(self.settings.text_encoder, self.concepts.names)

    def fetch_weights(self) -> None:
        _ = self._encoder
        embed_concepts(self.settings.text_encoder, ["wing"])

    def summary(self, metrics: Mapping[str, float]) -> str:
        return summary.of_dotcbm(metrics, self.conformal.alpha, self.settings.bottleneck, len(self._inputs.keypoints))

    def _encode(self, context: Context) -> dict[str, float]:
        placed = sum(part is not None for part in self.concepts.parts)
        log.info("  %d concepts%s", len(self.concepts.names), f", {placed} of them about a marked part" * bool(placed))
        embeddings = distributed.on_first_rank(lambda: embed_concepts(self.settings.text_encoder, self.concepts.names))
        write_result(context.run.path / _EMBEDDINGS_FILE, {"embeddings": embeddings})
        self.encoding.tokens(context)
        return {}

    def _train_concepts(self, context: Context) -> dict[str, float]:
        data, settings, catalog = self.encoding.tokens(context), self.settings, self.data.catalog
        module = DOTCBMModule(
            self._encoder.width,
            self.concepts.names,
            self.concepts.values,
            settings.concepts,
            embeddings=read_result(context.run.path / _EMBEDDINGS_FILE)["embeddings"],
            bottleneck=settings.bottleneck,
            head_lr=0,  # The head has a stage of its own.
            finder=distributed.on_first_rank(lambda: self._part_finder(data)),
            keypoint_weight=settings.keypoints.weight,
        )
        module.name = "concepts"
        grid, parts = self._encoder.blueprint.grid, self._inputs.test_parts
        test = ConceptTest(
            self.concepts, catalog.counts("train"), catalog.labels("test"), parts, grid, settings.localization
        )
        # The head and the report each pass over the images once more.
        estimate = TimeEstimate(0, evaluation_batches=2 * len(catalog.samples) / self.data.batch_size)
        with _one_convergence_warning():
            log_final = training.train(
                context, module, data, settings.concepts.epochs, [ConceptEvaluation(test), estimate]
            )
            metrics = test.measure(module.model, data.evaluation_loader("test"), context.trainers.shows_progress)
        log_final(metrics)
        write_result(_weights_file(context.run, "concepts"), module.model.state_dict())
        return metrics

    def _train_head(self, context: Context) -> dict[str, float]:
        model, data = self._model_after("concepts", context), self.encoding.tokens(context)
        module, concepts = LinearModule("dotcbm", model.head, self.settings.head), self.concepts
        with self.encoding.tables(context, len(concepts.names), partial(inference.features, model)) as features:
            tables = FeatureTables(self.data, features)
            found = training.train_and_evaluate(context, module, tables, module.settings.epochs, self.conformal)
            stored = StoredDOTCBM(
                encoder=self._encoder,
                dotcbm=model,
                concept_names=concepts.names,
                concept_parts=concepts.parts,
                **storing.shared_fields(context, model, data, found.features),
            )
            write_result(_weights_file(context.run, "head"), model.state_dict())
            model.cpu().eval()

            def maps_of(rows: list[int]) -> torch.Tensor:
                return model(data.tokens_of("train", rows)).maps.unflatten(2, self._encoder.blueprint.grid)

            storing.store_model(context, stored, data, features["train"].numpy(), maps_of)
        return found.metrics

    def _report(self, context: Context) -> dict[str, float]:
        from conceptlight_pipelines.dotcbm.report import Report  # matplotlib is slow to import.

        model, data = self._model_after("head", context), self.encoding.tokens(context)
        test = inference.predict(model, data.evaluation_loader("test"), context.progress_title("test"))
        report = Report(model.cpu().eval(), self.concepts, data, context)

        def work() -> dict[str, float]:
            heatmaps = report.heatmaps(self._inputs.test_parts, self.settings.localization)
            metrics, curves = report.interventions(test, context.seed)
            if self.report.draw:
                logits = {name: context.study.held_out(name) for name in ("probe", "dotcbm")}
                findings = DOTCBMFindings(
                    **reporting.shared_findings(
                        context.run, data.catalog, self.analysis, logits, context.run.metrics | metrics
                    ),
                    concept_names=self.concepts.names,
                    concept_parts=self.concepts.parts,
                    class_concepts=model.class_concepts.numpy(),
                    head_weights=model.head.linear.weight.detach().numpy(),
                    heatmaps=heatmaps,
                    interventions=curves,
                )
                reporting.publish(findings, context)
            return metrics

        return distributed.on_first_rank(work)

    @property
    def concepts(self) -> ConceptSet:
        return self._inputs.concepts

    @property
    def _inputs(self) -> ConceptInputs:
        """For the split that the data has at this moment."""
        settings = self.settings
        return self._inputs_of(self.data.catalog, settings.keypoints.images, settings.seed_everything)

    @property
    def _encoder(self) -> ImageEncoder:
        return self.encoding.encoder

    def _part_finder(self, data: EncodedImages) -> PartFinder | None:
        if not self._inputs.keypoints:
            return None
        patches, parts = (
            data.tokens_of("train", list(self._inputs.keypoints)).patches,
            list(self._inputs.keypoints.values()),
        )
        grid, prior_share = self._encoder.blueprint.grid, self.settings.keypoints.prior_share
        finder = fit_part_finder(patches, parts, self.concepts.parts, grid, prior_share)
        log.info("  learnt %d parts from the keypoints of %d training images", len(finder.weight), len(parts))
        return finder

    def _model_after(self, stage: str, context: Context) -> DOTCBM:
        weights = read_result(_weights_file(context.run, stage))
        return DOTCBM.from_weights(self.settings.bottleneck, weights).to(context.device)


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
