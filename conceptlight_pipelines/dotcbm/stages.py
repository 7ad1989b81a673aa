"""The stages that make a calibrated DOT-CBM."""

import logging
from collections.abc import Mapping
from functools import partial
from typing import Any

import torch

from conceptlight import distributed, inference
from conceptlight.dotcbm.places import place_metrics
from conceptlight.dotcbm.report.findings import DOTCBMFindings
from conceptlight.dotcbm.stored import StoredDOTCBM
from conceptlight.serving.model_folder import read_model
from conceptlight_pipelines import storing
from conceptlight_pipelines.dotcbm import summary
from conceptlight_pipelines.dotcbm.adapters import Adapters
from conceptlight_pipelines.dotcbm.corrected import names_of
from conceptlight_pipelines.dotcbm.grounded import Grounded
from conceptlight_pipelines.dotcbm.learner import weights_file
from conceptlight_pipelines.dotcbm.settings import DOTCBMSettings
from conceptlight_pipelines.dotcbm.workspace import WORKSPACE
from conceptlight_pipelines.encoding import Encoding
from conceptlight_pipelines.pipeline import Pipeline
from conceptlight_pipelines.probing import probe_stage
from conceptlight_pipelines.reporting import publishing as reporting
from conceptlight_pipelines.reviewing import Reviewer
from conceptlight_pipelines.runner import Context, Stage, write_result
from datamodules.loaders.features import FeatureTables

log = logging.getLogger("conceptlight")


class DOTCBMPipeline(Pipeline):
    """encode -> probe -> places, if it is grounded -> concepts -> head, which also calibrates -> report."""

    encoding: Encoding
    settings_class = DOTCBMSettings
    workspace = WORKSPACE

    def __init__(self, settings: DOTCBMSettings) -> None:
        super().__init__(settings)
        self.settings, grounding = settings, settings.grounding
        depth = grounding.depth if grounding.enabled else None
        self.encoding = Encoding("image_encoder", settings.image_encoder, settings.encode, self.data, early_depth=depth)
        self.learner = (Grounded if grounding.enabled else Adapters)(settings, self.encoding)
        self.stages = [
            Stage("encode", "Encoding the images and the concepts", self._encode),
            probe_stage(self.encoding, settings.probe, self.conformal),
            *self.learner.stages(),
            Stage("head", "Training the head and calibrating", self._train_head),
            Stage("report", "Correcting concepts and drawing the report", self._report),
        ]

    def check(self) -> None:
        _ = self.learner.inputs
        if getattr(self.data, "keypoints", None) and self.settings.keypoints.images == 0:
            log.warning("data.keypoints is only scored, not learnt from, while keypoints.images is 0. Set it to null.")
        self.learner.check()

    def fingerprints(self) -> dict[str, str]:
        return (
            super().fingerprints()
            | self.learner.inputs.fingerprints()
            | {"encoder": self.encoding.encoder.weights_digest}
        )

    def check_new_run(self, settings: Mapping[str, Any]) -> None:
        self.learner.check_new()

    def fetch_weights(self) -> None:
        _ = self.encoding.encoder
        self.learner.fetch_weights()

    def summary(self, metrics: Mapping[str, float]) -> str:
        return summary.of_dotcbm(metrics, self.conformal.alpha, self.learner.inputs.concepts.labelled_by)

    def _encode(self, context: Context) -> dict[str, float]:
        concepts = self.learner.inputs.concepts
        placed = sum(part is not None for part in concepts.parts)
        log.info("  %d concepts%s", len(concepts.names), f", {placed} of them about a part" * bool(placed))
        self.learner.encode(context)
        self.encoding.tokens(context)
        return {}

    def _train_head(self, context: Context) -> dict[str, float]:
        learner, data = self.learner, self.encoding.tokens(context)
        model, concepts = learner.model_after("concepts", context), learner.concepts(context)
        with self.encoding.tables(context, len(concepts.names), partial(inference.features, model)) as features:
            found = learner.train_head(context, model, FeatureTables(self.data, features))
            stored = StoredDOTCBM(
                encoder=self.encoding.encoder,
                dotcbm=model,
                concept_names=concepts.names,
                concept_parts=concepts.parts,
                places=learner.places(context, model),
                labelled_by=concepts.labelled_by,
                names=names_of(learner.inputs.standing, self.settings.corrected),
                **storing.shared_fields(context, model, data, found.features),
            )
            write_result(weights_file(context, "head"), model.state_dict())
            model.cpu().eval()

            def maps_of(rows: list[int]) -> torch.Tensor:
                return model(data.tokens_of("train", rows)).maps.unflatten(2, learner.grid)

            storing.store_model(context, stored, data, features["train"].numpy(), maps_of)
        return found.metrics

    def _report(self, context: Context) -> dict[str, float]:
        from conceptlight_pipelines.dotcbm.report import Report  # matplotlib is slow to import.

        model, data = self.learner.model_after("head", context), self.encoding.tokens(context)
        test, places = self.learner.test(context, model), self.learner.places(context, model)
        answers = inference.predict(model, data.evaluation_loader("test"), context.progress_title("test"))
        report, concepts = Report(model.cpu().eval(), test, places, data, context), test.concepts

        def work() -> dict[str, float]:
            gallery = report.gallery()
            metrics, curves = report.interventions(answers)
            metrics |= place_metrics(concepts.parts, places)
            context.log(metrics)
            if self.report.draw:
                logits = {name: context.study.held_out(name) for name in ("probe", "dotcbm")}
                reviewer = Reviewer(context.run.path, read_model(context.run.model), self.data, context.device)
                findings = DOTCBMFindings(
                    **reporting.shared_findings(
                        context.run, reviewer, self.analysis, logits, context.run.metrics | metrics
                    ),
                    concept_names=report.concept_names,
                    concept_parts=report.concept_parts,
                    places=places,
                    labelled_by=concepts.labelled_by,
                    class_concepts=model.class_concepts.numpy(),
                    head_weights=model.head.linear.weight.detach().numpy(),
                    gallery=gallery,
                    examples=report.examples(),
                    interventions=curves,
                )
                reporting.publish(findings, context)
            return metrics

        return distributed.on_first_rank(work)
