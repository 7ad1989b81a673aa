"""Letting a stage end properly that was interrupted after its last epoch."""

from typing import Any

from lightning import Callback, LightningModule, Trainer


class EndAfterResuming(Callback):
    """With no epoch left, Lightning skips `on_train_end`, where callbacks swap in the best or averaged weights.

    So the Trainer's limits are lifted until it has entered its loop, which then ends at once.
    """

    def __init__(self) -> None:
        self._is_finished = False

    def on_load_checkpoint(self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]) -> None:
        out_of_steps = 0 <= trainer.max_steps <= checkpoint["global_step"]
        out_of_epochs = checkpoint["epoch"] + 1 == trainer.max_epochs
        self._is_finished = out_of_steps or out_of_epochs or checkpoint.get("should_stop", False)

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self._is_finished:
            self._limits = trainer.max_epochs, trainer.max_steps, trainer.should_stop
            _set_limits(trainer, -1, -1, False)

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self._is_finished:
            _set_limits(trainer, *self._limits)


def _set_limits(trainer: Trainer, max_epochs: int | None, max_steps: int, should_stop: bool) -> None:
    trainer.fit_loop.max_epochs, trainer.fit_loop.epoch_loop.max_steps = max_epochs, max_steps
    trainer.should_stop = should_stop
