"""The rhythm of the evaluating callbacks, and what they need of the module and the data.

The layers beside this one are described here and not imported, so that each can change alone.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, Protocol, cast

from lightning import Callback, LightningModule, Trainer
from torch import nn

from conceptlight import inference
from conceptlight.inference import Predictions


class Trainee(Protocol):
    name: str
    model: nn.Module


def trainee(module: LightningModule) -> Trainee:
    return cast(Trainee, module)


def datamodule(trainer: Trainer) -> Any:
    """It has a `catalog` and an `evaluation_loader(split)`."""
    return trainer.datamodule  # type: ignore[attr-defined]


def predict_split(trainer: Trainer, split: str) -> Predictions:
    """The current model's answers on one split of the trainer's datamodule."""
    model, loader = trainee(trainer.lightning_module).model, datamodule(trainer).evaluation_loader(split)
    return inference.predict(model, loader, progress_title(trainer, split))


def progress_title(trainer: Trainer, split: str) -> str | None:
    return f"{split} images" if trainer.progress_bar_callback else None


def is_last_epoch(trainer: Trainer) -> bool:
    """For use at the end of an epoch."""
    out_of_steps = 0 <= trainer.max_steps <= trainer.global_step
    return trainer.should_stop or out_of_steps or trainer.current_epoch + 1 == trainer.max_epochs


class PeriodicEvaluation(Callback, ABC):
    """Evaluates after every n-th epoch, and always once more on the model that the stage keeps.

    Attributes:
        metrics: The latest results, under their keys in the log and in `metrics.json`.
    """

    def __init__(self, every_n_epochs: int) -> None:
        self.every_n_epochs = every_n_epochs
        self.metrics: dict[str, float] = {}

    @abstractmethod
    def evaluate(self, trainer: Trainer, module: Trainee) -> Mapping[str, Mapping[str, float]]:
        """Runs on every rank. Returns each model's metrics."""

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if (
            self.every_n_epochs
            and (trainer.current_epoch + 1) % self.every_n_epochs == 0
            and not is_last_epoch(trainer)
        ):
            self._evaluate_and_log(trainer, pl_module, trainer.current_epoch)

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._evaluate_and_log(trainer, pl_module, trainer.current_epoch - 1)

    def _evaluate_and_log(self, trainer: Trainer, module: LightningModule, epoch: int) -> None:
        results = self.evaluate(trainer, trainee(module))
        self.metrics = {f"{model}/{name}": value for model, values in results.items() for name, value in values.items()}
        for logger in trainer.loggers:
            logger.log_metrics({**self.metrics, "epoch": epoch}, step=trainer.global_step)
