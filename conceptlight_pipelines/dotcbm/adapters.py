"""The paper's DOT-CBM in a run: two adapters learn the concepts by gradient descent, and then the head."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from callbacks.concepts import ConceptEvaluation
from callbacks.progress import TimeEstimate
from conceptlight import distributed
from conceptlight.conformal.held_out import Evaluated
from conceptlight.dotcbm.keypoints import PartFinder, fit_part_finder
from conceptlight.dotcbm.model import DOTCBM
from conceptlight.dotcbm.places import of_adapters
from conceptlight.encoders.choice import check_text_encoder, embed_concepts
from conceptlight.serving.wording import Place
from conceptlight.transport.solver import NotConvergedWarning
from conceptlight_pipelines import training
from conceptlight_pipelines.dotcbm.learner import Learner, Model, weights_file
from conceptlight_pipelines.runner import Context, Stage, read_result, write_result
from datamodules.loaders.augmentation import Augmentation
from datamodules.loaders.encoded import EncodedImages
from datamodules.loaders.features import FeatureTables
from lightning_modules.dotcbm import DOTCBMModule
from lightning_modules.linear import LinearModule

log = logging.getLogger("conceptlight")

_EMBEDDINGS_FILE = "checkpoints/encode/concepts.safetensors"


class Adapters(Learner):
    def stages(self) -> list[Stage]:
        return [Stage("concepts", "Learning the concepts", self._train)]

    def check(self) -> None:
        if self.settings.encode.cache and self.data.augmentation != Augmentation():
            log.warning("data.augmentation has no effect on cached features. To use it, pass --encode.cache false.")

    def check_new(self) -> None:
        super().check_new()
        check_text_encoder(self.settings.text_encoder, self.inputs.concepts.names)

    def fetch_weights(self) -> None:
        embed_concepts(self.settings.text_encoder, ["wing"])

    def encode(self, context: Context) -> None:
        super().encode(context)
        names = self.inputs.concepts.names
        embeddings = distributed.on_first_rank(lambda: embed_concepts(self.settings.text_encoder, names))
        write_result(context.run.path / _EMBEDDINGS_FILE, {"embeddings": embeddings})

    def train_head(self, context: Context, model: Model, activations: FeatureTables) -> Evaluated:
        module = LinearModule("dotcbm", model.head, self.settings.head)
        return training.train_and_evaluate(
            context, module, activations, module.settings.epochs, self.settings.conformal
        )

    def model_after(self, stage: str, context: Context) -> DOTCBM:
        return DOTCBM.from_weights(self.settings.bottleneck, read_result(weights_file(context, stage))).to(
            context.device
        )

    def places(self, context: Context, model: Model) -> list[Place]:
        assert isinstance(model, DOTCBM)
        return of_adapters(model)

    def _train(self, context: Context) -> dict[str, float]:
        data, settings, concepts = self.encoding.tokens(context), self.settings, self.concepts(context)
        module = DOTCBMModule(
            self.encoding.encoder.width,
            concepts.names,
            concepts.values,
            settings.concepts,
            embeddings=read_result(context.run.path / _EMBEDDINGS_FILE)["embeddings"],
            bottleneck=settings.bottleneck,
            head_lr=0,  # The head has a stage of its own.
            finder=distributed.on_first_rank(lambda: self._part_finder(data)),
            keypoint_weight=settings.keypoints.weight,
            per_image=bool(self.inputs.own),
        )
        module.name = "concepts"
        data.extras = torch.tensor(self.inputs.own["train"]) if self.inputs.own else None
        # The head and the report each pass over the images once more.
        estimate = TimeEstimate(0, evaluation_batches=2 * len(data.catalog.samples) / self.data.batch_size)
        callbacks = [ConceptEvaluation(self.test(context, module.model)), estimate]
        with _one_convergence_warning():
            log_final = training.train(context, module, data, settings.concepts.epochs, callbacks)
            metrics = self.measure(context, module.model)
        log_final(metrics)
        write_result(weights_file(context, "concepts"), module.model.state_dict())
        return metrics

    def _part_finder(self, data: EncodedImages) -> PartFinder | None:
        if not (marked := self.inputs.keypoints):
            return None
        patches, prior_share = data.tokens_of("train", list(marked)).patches, self.settings.keypoints.prior_share
        finder = fit_part_finder(patches, list(marked.values()), self.inputs.concepts.parts, self.grid, prior_share)
        log.info("  learnt %d parts from the keypoints of %d training images", len(finder.weight), len(marked))
        return finder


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
