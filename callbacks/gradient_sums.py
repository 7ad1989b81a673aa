"""Keeping a resumed run on three or more devices identical to an undisturbed one."""

from typing import Any

import torch
import torch.distributed as dist
from lightning import Callback, LightningModule, Trainer
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel


class OrderFreeFirstSum(Callback):
    """Averages the gradients of each epoch's first step in float64, where the order of the ranks leaves no trace.

    DDP regroups its gradients after its first step, and a gradient's place decides in which order the ranks' values are
    added. A resumed run takes that first step at the start of an epoch, where the undisturbed one has long regrouped.
    """

    def __init__(self) -> None:
        self._is_first_step = True

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        model = trainer.strategy.model
        has_own_hook = getattr(trainer.strategy, "_ddp_comm_hook", None) is not None
        if isinstance(model, DistributedDataParallel) and trainer.world_size > 2 and not has_own_hook:
            model.register_comm_hook(None, self._average)

    def on_train_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._is_first_step = True

    def on_before_optimizer_step(self, trainer: Trainer, pl_module: LightningModule, optimizer: Any) -> None:
        self._is_first_step = False

    def _average(self, state: None, bucket: dist.GradBucket) -> torch.futures.Future[Tensor]:
        gradients = bucket.buffer()
        # Divided afterwards: thirds would be rounded, and their sum would depend on the order again.
        total = dist.all_reduce(gradients.double() if self._is_first_step else gradients, async_op=True).get_future()
        return total.then(lambda done: gradients.copy_(done.value()[0] / dist.get_world_size()))
