"""Running a list of stages, which hand over to each other through the run folder."""

import logging
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from lightning import Callback, LightningDataModule, seed_everything
from lightning.fabric.utilities.exceptions import MisconfigurationException
from lightning.pytorch.callbacks import ProgressBar
from torch import Tensor, nn

from callbacks.averaging import AveragedWeights
from callbacks.checkpoints import newest_whole_checkpoint
from callbacks.validation import KeepBestEpoch
from callbacks.wandb_logging import StagedWandbLogger
from conceptlight import distributed, inference
from conceptlight.arrays import Array
from conceptlight.copies.seen import Seen
from conceptlight.errors import InputError
from conceptlight.io.files import write_tensors
from conceptlight.io.images import marks_of
from conceptlight.runs.study import HeldOut, Study
from conceptlight.serving.examples import write_examples
from conceptlight.serving.familiarity import TrainingDistance
from conceptlight.serving.model_folder import StoredModel, write_model
from conceptlight_pipelines.launch.trainers import Trainers
from conceptlight_pipelines.runs.run_folder import RunFolder, read_stage_result
from datamodules import ImageDataModule
from datamodules.catalog import Split, groups_of
from datamodules.loaders.encoded import EncodedImages
from lightning_modules.base import StageModule

log = logging.getLogger("conceptlight")


@dataclass(frozen=True)
class Stage:
    """`work` runs on every rank, leaves its results in the run folder, and returns its part of `metrics.json`."""

    name: str
    title: str
    work: Callable[["StageRunner"], dict[str, float]]


class StageRunner:
    """Runs the stages that are not yet done, and lends them the run folder, the logger and a Trainer."""

    def __init__(
        self, run: RunFolder, data: ImageDataModule, trainers: Trainers, logger: StagedWandbLogger | None, seed: int
    ) -> None:
        self.run = run
        self.data = data
        self.trainers = trainers
        self.logger = logger
        self.seed = seed
        self.study = Study(run.path / "study")
        self._stage = ""

    def run_all(self, stages: Sequence[Stage], again: str | None = None) -> None:
        """`again` names a stage that is run even if it is done."""
        for number, stage in enumerate(stages, start=1):
            done = stage.name in self.run.state.stages and stage.name != again
            log.info("[%d/%d] %s%s", number, len(stages), stage.title, ": done before" if done else "")
            if not done:
                self._run(stage)

    def _run(self, stage: Stage) -> None:
        self._stage = stage.name
        # A seed for each stage makes it the same whether or not the stages before it ran in this process.
        seed_everything(zlib.crc32(f"{self.seed} {stage.name}".encode()), verbose=False)
        if self.logger:
            self.logger.begin_stage(stage.name, self.run.state.step)
        metrics = stage.work(self)
        step = self.logger.step if self.logger else self.run.state.step
        self.run.state.stages[stage.name], self.run.state.step = metrics, step
        distributed.on_first_rank(lambda: self.run.finish_stage(stage.name))

    def train(
        self,
        module: StageModule,
        epochs: int,
        callbacks: Sequence[Callback],
        data: LightningDataModule | None = None,
    ) -> None:
        """Fit `module` to the images or to `data`, going on from the stage's last finished epoch if there is one."""
        validation = [KeepBestEpoch()] if self.data.catalog.of("validation") else []
        averaging = [AveragedWeights()] if module.settings.optimizer == "schedule_free" else []
        self.data.repeat_for(module.settings.min_steps)
        module.loss_weights = self.data.loss_weights()
        folder = self.run.stage_folder(self._stage)
        trainer = self.trainers.new(epochs, [*averaging, *validation], callbacks, self.logger, folder)
        checkpoint = distributed.on_first_rank(lambda: newest_whole_checkpoint(folder))
        try:
            trainer.fit(module, datamodule=data or self.data, ckpt_path=checkpoint, weights_only=True)
        except MisconfigurationException as error:
            raise InputError(f"The trainer settings do not work here: {error}") from error
        except SystemExit as stop:  # Lightning's answer to a KeyboardInterrupt
            raise KeyboardInterrupt from stop
        if not module.has_trained:  # With no epoch left, Lightning skips the hooks that evaluate the final model.
            for callback in trainer.callbacks:  # type: ignore[attr-defined]
                if not isinstance(callback, ProgressBar):
                    callback.on_train_end(trainer, module.to(self.trainers.device))

    def write(self, path: Path, tensors: Mapping[str, Tensor]) -> None:
        distributed.on_first_rank(lambda: write_tensors(path, dict(tensors)))

    def keep_answers(self, model: str, answers: HeldOut) -> None:
        distributed.on_first_rank(lambda: self.study.write_held_out(model, answers))

    def familiarity(self, model: nn.Module, data: ImageDataModule | EncodedImages) -> dict[str, Any]:
        """A `StoredModel`'s measure of the distance from the training images, and that of its calibration images."""

        def embeddings(split: Split) -> Iterator[tuple[Tensor, Tensor]]:
            title = f"{split} images" if self.trainers.shows_progress else None
            return inference.embeddings(model, data.evaluation_loader(split, self.trainers.device), title)

        distance = TrainingDistance.fitted(embeddings("train"), len(self.data.catalog.class_names))
        (distances,) = inference.joined([[distance(each)] for each, _ in embeddings("calibration")])
        return {"distance": distance, "calibration_distances": distances}

    def keep_model(self, model: StoredModel, features: Array, maps_of: Callable[[list[int]], Tensor]) -> None:
        """With examples from the training images, whose `features` are [N, K]. `maps_of` takes some of their rows."""
        train, validation, calibration = (
            self.data.pixel_keys(split, self.trainers.device, self.trainers.shows_progress)
            for split in ("train", "validation", "calibration")
        )

        def write() -> None:
            if groups := groups_of(learnt := self.data.catalog.learnt()):
                self.study.write_groups(groups)
            samples, labels = self.data.catalog.of("train"), np.array(self.data.catalog.labels("train"))
            with inference.exactly(self.trainers.device):
                folder, concepts = self.run.path / "examples", model.concept_list()
                write_examples(folder, concepts, features, labels, lambda row: samples[row].picture.open(), maps_of)
            trained = Seen(marks_of(train + validation), self.data.prints(learnt))
            write_model(
                self.run.model,
                model,
                trained,
                Seen(marks_of(calibration), self.data.prints(self.data.catalog.of("calibration"))),
            )

        distributed.on_first_rank(write)

    def read(self, path: Path) -> dict[str, Tensor]:
        """Rank 0 reads for all, so the others need not see the run folder, or a network filesystem's latest state."""
        return distributed.on_first_rank(lambda: read_stage_result(path))
