"""A schedule-free optimiser takes its gradients at one set of weights, and its result is another: their average."""

from collections import deque
from typing import Any

import torch
from lightning import Callback, LightningModule, Trainer
from torch.nn.modules.batchnorm import _BatchNorm

from callbacks.base import trainee

_BATCHES = 30  # At batch norm's usual momentum, 4% of the earlier statistics then remain.


class AveragedWeights(Callback):
    """Between epochs the model holds the average. It must come before all that evaluates or stores the model.

    Batch norm's statistics belong to the other weights, so the epoch's last batches pass through once more.
    """

    def __init__(self) -> None:
        self._recent: deque[Any] = deque()

    def on_train_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        has_statistics = any(isinstance(each, _BatchNorm) for each in pl_module.modules())
        self._recent = deque(maxlen=_BATCHES * has_statistics)
        _optimizer(trainer).train()

    def on_train_batch_end(self, trainer: Trainer, module: LightningModule, outputs: Any, batch: Any, _: int) -> None:
        self._recent.append(batch[0])

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        _optimizer(trainer).eval()
        with torch.no_grad(), trainer.precision_plugin.forward_context():
            while self._recent:
                trainee(pl_module).model(self._recent.popleft())


def _optimizer(trainer: Trainer) -> Any:
    return trainer.optimizers[0]
