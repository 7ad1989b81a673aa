"""Keeping the epoch that does best on the validation images, when there are any."""

import logging
from typing import Any

from lightning import Callback, LightningModule, Trainer

from callbacks.base import predict_split, trainee
from conceptlight.metrics import classification_metrics

log = logging.getLogger("conceptlight")


class KeepBestEpoch(Callback):
    """Restores the weights of highest validation accuracy, or on a tie of lowest NLL, when training ends.

    It must come before the callbacks that evaluate the final model.
    """

    def __init__(self) -> None:
        self._best: dict[str, Any] = {}

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        module = trainee(pl_module)
        validation = predict_split(trainer, "validation")
        metrics = classification_metrics(validation.logits, validation.labels)
        pl_module.log_dict({f"{module.name}/val_{name}": value for name, value in metrics.items()}, sync_dist=True)
        # A user's callbacks serve every stage, so what they monitor needs a name without the model's.
        pl_module.log_dict({f"val_{name}": value for name, value in metrics.items()}, sync_dist=True, logger=False)
        merit = [metrics["accuracy"], -metrics["nll"]]
        if not self._best or merit > self._best["merit"]:
            weights = {name: tensor.to("cpu", copy=True) for name, tensor in module.model.state_dict().items()}
            self._best = {"merit": merit, "epoch": trainer.current_epoch, "weights": weights}

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if not self._best:  # The stage had no epoch to train.
            return
        trainee(pl_module).model.load_state_dict(self._best["weights"])
        log.info(
            "  kept epoch %d, with validation accuracy %.1f%%", self._best["epoch"] + 1, 100 * self._best["merit"][0]
        )

    def state_dict(self) -> dict[str, Any]:
        return self._best

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._best = state_dict
