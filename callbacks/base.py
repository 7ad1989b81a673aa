"""The rhythm of the evaluating callbacks, and what they need of the module and the data.

The layers beside this one are described here and not imported, so that each can change alone.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any, Protocol, cast

from lightning import Callback, LightningModule, Trainer
from torch import Tensor, nn

from conceptlight import distributed
from conceptlight.errors import InputError, require_at_least
from conceptlight.inference import Batches
from conceptlight.io.loaders import Converted, share_of


class Trainee(Protocol):
    name: str
    model: nn.Module

    def inputs(self, images: Any) -> Any:
        """What `model` takes for a loader's images."""

    def answers(self, inputs: Any, labels: Tensor) -> list[Tensor]:
        """A row for each image: the batch's loss, the logits and the label."""


def trainee(module: LightningModule) -> Trainee:
    return cast(Trainee, module)


def datamodule(trainer: Trainer) -> Any:
    """The Trainer's, if it is one of ours, with a `catalog` and an `evaluation_loader(split, device)`. Else None."""
    data = trainer.datamodule  # type: ignore[attr-defined]
    return data if hasattr(data, "evaluation_loader") else None


def batches_of(trainer: Trainer, split: str, loader: Iterable[Any] | None = None) -> Batches:
    """This rank's share of a loader, or else of the datamodule's split, as the model takes it."""
    device = trainer.strategy.root_device
    mine = datamodule(trainer).evaluation_loader(split, device) if loader is None else share_of(loader)
    return Converted(mine, trainee(trainer.lightning_module).inputs)


def shows_progress(trainer: Trainer) -> bool:
    return trainer.progress_bar_callback is not None


class PeriodicEvaluation(Callback, ABC):
    """Evaluates after every n-th epoch, when `fit` ends, and in `test`.

    Args:
        every_n_epochs: 0 for never.
        at_end: False leaves the model that `fit` ends with to the caller.

    Attributes:
        metrics: The latest results, under their keys in the log and in `metrics.json`.
    """

    def __init__(self, every_n_epochs: int, at_end: bool) -> None:
        require_at_least(0, {"every_n_epochs": every_n_epochs})
        self.every_n_epochs = every_n_epochs
        self.at_end = at_end
        self.metrics: dict[str, float] = {}
        self._moment: tuple[int, bool] | None = None

    @abstractmethod
    def evaluate(self, trainer: Trainer, module: Trainee, is_final: bool) -> dict[str, float]:
        """Runs on every rank."""

    def check(self, trainer: Trainer, module: Trainee) -> None:
        """Refuse before training what `evaluate` would fail on."""

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        self._moment = None
        if stage in ("fit", "test"):
            if not hasattr(pl_module, "inputs"):
                raise InputError(
                    f"{type(self).__name__} needs one of conceptlight's lightning_modules. For a QPM of your own, "
                    "use splitters.split_qpm, and for any model's logits conceptlight.conformal."
                )
            self.check(trainer, trainee(pl_module))

    def catch_up(self, trainer: Trainer, is_final: bool) -> bool:
        """Evaluate if that is due and not done. Returns whether the results are those of the current weights."""
        if not self._is_due(trainer, is_final):
            return False
        if self._moment != (moment := (trainer.global_step, is_final)):
            # As Lightning advises, a script may test on one device after it has trained on several.
            with distributed.alone(trainer.world_size == 1):
                self.metrics = self.evaluate(trainer, trainee(trainer.lightning_module), is_final)
            self._moment = moment
            for logger in trainer.loggers if not trainer.testing else ():
                epoch = trainer.current_epoch - is_final
                logger.log_metrics({**self.metrics, "epoch": epoch}, step=trainer.global_step)
        return True

    def _is_due(self, trainer: Trainer, is_final: bool) -> bool:
        if is_final:
            return self.at_end or trainer.testing
        n_epochs = trainer.current_epoch + 1
        is_last = trainer.should_stop or 0 <= trainer.max_steps <= trainer.global_step or n_epochs == trainer.max_epochs
        return bool(self.every_n_epochs) and n_epochs % self.every_n_epochs == 0 and not is_last

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.catch_up(trainer, is_final=False)

    def on_fit_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """Unlike `on_train_end`, it follows whatever sets the final weights, and comes with no epoch left too."""
        if self.at_end:
            home = pl_module.device
            pl_module.to(trainer.strategy.root_device)
            self.catch_up(trainer, is_final=True)
            pl_module.to(home)

    def on_test_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.catch_up(trainer, is_final=True)
        pl_module.log_dict({key: float(value) for key, value in self.metrics.items()}, sync_dist=True)
