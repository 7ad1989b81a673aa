"""What a person sees while a stage trains: a bar, a line an epoch, and early on the time to expect."""

import logging
import sys
import time
from typing import Any

from lightning import Callback, LightningModule, Trainer
from lightning.pytorch.callbacks.progress.tqdm_progress import Tqdm, TQDMProgressBar

from callbacks.base import trainee

log = logging.getLogger("conceptlight")

_WARM_UP_STEPS = 2
_TIMED_STEPS = 6
_TIMED_SECONDS = 20  # Slow steps need not be waited for.
_EVALUATIONS_PER_STEP = 3  # A forward pass costs about a third of a training step.


class EpochBar(TQDMProgressBar):
    """Lightning's bar, where a person watches. It makes way for the epoch's line, which has the figures."""

    def __init__(self) -> None:
        super().__init__(refresh_rate=int(sys.stdout.isatty() or "ipykernel" in sys.modules), leave=True)

    def on_train_epoch_start(self, trainer: Trainer, *args: Any) -> None:
        super().on_train_epoch_start(trainer, *args)  # With `leave`, it makes a bar for each epoch.
        self.train_progress_bar.leave = False
        self.train_progress_bar.set_description(f"  epoch {trainer.current_epoch + 1}/{trainer.max_epochs}")

    def on_train_start(self, *args: Any) -> None:
        self.train_progress_bar = Tqdm(disable=True)

    def get_metrics(self, trainer: Trainer, pl_module: LightningModule) -> dict[str, Any]:
        return {}


class EpochLines(Callback):
    """A line for each epoch, which stays where a progress bar is gone, and is all that a log file gets."""

    def on_train_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._started = time.monotonic()

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        name, metrics = trainee(pl_module).name, trainer.callback_metrics
        log.info(
            "  epoch %*d/%d  loss %6.3f  training accuracy %5.1f%%  %s",
            *(len(str(trainer.max_epochs)), trainer.current_epoch + 1, trainer.max_epochs),
            metrics[f"{name}/train_loss"],
            100 * metrics[f"{name}/train_accuracy"],
            duration(time.monotonic() - self._started),
        )


class TimeEstimate(Callback):
    """Times the first steps and says, once, how long the rest of the run should take.

    Args:
        later_epochs: Epochs of the stages after this one.
        evaluation_batches: Batches that this and later stages evaluate without training on them.
    """

    def __init__(self, later_epochs: int, evaluation_batches: float) -> None:
        self.later_epochs = later_epochs
        self.evaluation_batches = evaluation_batches
        self._steps = 0
        self._seconds = 0.0
        self._last = 0.0
        self._said = False

    def on_train_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._last = time.monotonic()

    def on_train_batch_end(self, trainer: Trainer, *args: Any) -> None:
        self._steps += 1
        now = time.monotonic()
        if self._steps > _WARM_UP_STEPS:
            self._seconds += now - self._last
        self._last = now
        timed = self._steps - _WARM_UP_STEPS
        if not self._said and (timed >= _TIMED_STEPS or self._seconds >= _TIMED_SECONDS):
            self._said = True
            epochs = (trainer.max_epochs or 0) - trainer.current_epoch + self.later_epochs
            steps = epochs * trainer.num_training_batches + self.evaluation_batches / _EVALUATIONS_PER_STEP
            log.info("  expect the run to take about %s", duration(steps * self._seconds / timed))


def duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"
