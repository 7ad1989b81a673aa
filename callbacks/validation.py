"""Keeping the epoch that does best on the validation images, when there are any."""

import logging
from typing import Any

from lightning import Callback, LightningModule, Trainer

from callbacks.base import batches_of, shows_progress, trainee
from conceptlight import inference
from conceptlight.metrics import classification_metrics

log = logging.getLogger("conceptlight")


class KeepBestEpoch(Callback):
    """Restores the weights of highest validation accuracy, or on a tie of lowest NLL, when training ends."""

    def __init__(self) -> None:
        self._best: dict[str, Any] = {}

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        module = trainee(pl_module)
        title = "validation images" if shows_progress(trainer) else None
        with inference.evaluating(module.model):
            batches = inference.on_device_of(module.model, batches_of(trainer, "validation"), title)
            losses, logits, labels = inference.joined([module.answers(*batch) for batch in batches])
        inference.require_finite(logits)
        metrics = {"loss": losses.double().mean().item(), **classification_metrics(logits, labels)}
        pl_module.log_dict({f"{module.name}/val_{name}": value for name, value in metrics.items()}, sync_dist=True)
        # A user's callbacks serve every stage, so what they monitor needs a name without the model's.
        pl_module.log_dict({f"val_{name}": value for name, value in metrics.items()}, sync_dist=True, logger=False)
        merit = [metrics["accuracy"], -metrics["nll"]]
        if not self._best or merit > self._best["merit"]:
            weights = {name: tensor.to("cpu", copy=True) for name, tensor in module.model.state_dict().items()}
            self._best = {"merit": merit, "epoch": trainer.current_epoch, "weights": weights}

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if not self._best:  # It was given no epoch to train.
            return
        trainee(pl_module).model.load_state_dict(self._best["weights"])
        log.info(
            "  kept epoch %d, with validation accuracy %.1f%%", self._best["epoch"] + 1, 100 * self._best["merit"][0]
        )

    def state_dict(self) -> dict[str, Any]:
        return self._best

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._best = state_dict
