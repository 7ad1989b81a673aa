"""What every training stage shares: seeding, the optimiser and the training curves."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from lightning import LightningModule
from lightning.pytorch.utilities.types import OptimizerLRScheduler
from schedulefree import AdamWScheduleFree
from torch import Tensor, nn
from torch.optim.lr_scheduler import OneCycleLR, StepLR
from torchmetrics import MeanMetric

from conceptlight import arrays
from conceptlight.errors import DivergedError
from conceptlight.models.linear import Output
from lightning_modules.settings import OptimizerSettings

_STEPS_BETWEEN_CHECKS = 50


class StageModule(LightningModule):
    """Trains `model`. Its keys in the log begin with `name`.

    Args:
        curves: The names of what `finish_step` is given, beside the loss and the accuracy.
    """

    name: str
    loss_weights: Tensor | None

    def __init__(self, model: nn.Module, settings: OptimizerSettings, curves: Sequence[str] = ()) -> None:
        super().__init__()
        self.model = model
        self.settings = settings
        self.means = nn.ModuleDict({name: MeanMetric(nan_strategy="disable") for name in ("loss", "accuracy", *curves)})
        self._seed = torch.initial_seed()
        self.has_trained = False
        self._unchecked: list[tuple[int, Tensor]] = []
        self.register_buffer("loss_weights", None, persistent=False)

    def forward(self, inputs: Any) -> Output:
        return self.model(inputs)

    def on_train_epoch_start(self) -> None:
        self.has_trained = True
        # Each rank gets dropout masks of its own, and an epoch gets the same ones after an interruption.
        torch.manual_seed(np.random.default_rng([self._seed, self.current_epoch, self.global_rank]).integers(2**32))

    def on_train_batch_end(self, outputs: Any, batch: Any, batch_idx: int) -> None:
        if len(self._unchecked) >= _STEPS_BETWEEN_CHECKS or batch_idx + 1 >= self.trainer.num_training_batches:
            self._check_losses()

    def _check_losses(self) -> None:
        """Reading a loss makes the host wait for a GPU, so there it is done for many steps at once."""
        unchecked, self._unchecked = self._unchecked, []
        for step, loss in unchecked:
            if not loss.isfinite():
                raise self.diverged(f"the loss is {loss.item()} at", step)

    def on_train_epoch_end(self) -> None:
        # The epoch's last step can spoil the weights unseen, and they must not take the place of a good checkpoint.
        if not torch.stack([parameter.isfinite().all() for parameter in self.parameters()]).all():
            raise self.diverged("the weights are not finite after", self.global_step)

    def diverged(self, what: str, step: int) -> DivergedError:
        stage = self.settings.key
        return DivergedError(
            f"Training has diverged: {what} step {step} of stage {stage}, in epoch {self.current_epoch + 1}. "
            f"Lower {stage}.lr, or set trainer.gradient_clip_val."
        )

    def mean_loss(self, losses: Tensor, labels: Tensor) -> Tensor:
        """Of each image's loss [B], under `loss_weights` [C] if there are any.

        torch's own weighted losses divide by the batch's total weight, which differs from rank to rank.
        """
        return (losses if self.loss_weights is None else losses * self.loss_weights[labels]).mean()

    def finish_step(self, loss: Tensor, logits: Tensor, labels: Tensor, curves: Mapping[str, Tensor]) -> Tensor:
        """Check and log this rank's mean `loss`, and return it as its part of the global batch's mean."""
        self._unchecked.append((self.global_step + 1, loss.detach()))
        if arrays.is_on_host(loss):
            self._check_losses()
        # Filled in on the device: a Python number would be copied there, and the copy waits for all before it.
        n_images = loss.new_full((), len(labels), dtype=torch.float32)
        lr = loss.new_full((), self.trainer.optimizers[0].param_groups[0]["lr"], dtype=torch.float32)
        accuracy = (logits.argmax(dim=1) == labels).float().mean()
        for name, value in {"loss": loss, "accuracy": accuracy, **curves}.items():
            mean: Any = self.means[name]
            mean.update(value.detach(), n_images)
            self.log(f"{self.name}/train_{name}", mean, on_step=False, on_epoch=True)
        self.log(f"{self.name}/step_loss", loss)
        self.log(f"{self.name}/lr", lr)
        if self.trainer.world_size == 1:
            return loss
        # DDP weighs the ranks alike, but where the batch does not divide, some have one image fewer.
        loader: Any = self.trainer.train_dataloader
        return loss * (len(labels) * self.trainer.world_size / loader.batch_sampler.batch_size)

    def parameter_groups(self) -> list[dict[str, Any]]:
        return [{"params": self.model.parameters(), "lr": self.settings.lr}]

    def configure_optimizers(self) -> OptimizerLRScheduler:
        settings, groups = self.settings, self.parameter_groups()
        optimizer: torch.optim.Optimizer
        if settings.optimizer == "schedule_free":  # `callbacks.averaging` switches it between its two sets of weights.
            return AdamWScheduleFree(groups, weight_decay=settings.weight_decay)
        if settings.optimizer == "sgd":
            optimizer = torch.optim.SGD(groups, momentum=settings.momentum, weight_decay=settings.weight_decay)
        else:
            # A GPU batches the updates by default. Lightning does not clip a fused optimiser's gradients.
            fused = self.device.type == "cpu" and not self.trainer.gradient_clip_val
            optimizer = torch.optim.AdamW(groups, weight_decay=settings.weight_decay, fused=fused or None)

        if settings.schedule == "step":
            steps = StepLR(optimizer, settings.step_epochs, settings.step_factor)
            return {"optimizer": optimizer, "lr_scheduler": {"scheduler": steps, "interval": "epoch"}}
        cycle = OneCycleLR(
            optimizer,
            max_lr=[group["lr"] for group in groups],
            total_steps=int(self.trainer.estimated_stepping_batches),
            cycle_momentum=settings.optimizer == "adamw",  # It would overrule the momentum that SGD was given.
        )
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": cycle, "interval": "step"}}
