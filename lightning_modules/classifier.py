"""What dense training and fine-tuning share: the loss, the optimiser and the training curves."""

from typing import Any

import numpy as np
import torch
from lightning import LightningModule
from lightning.pytorch.utilities.types import OptimizerLRSchedulerConfig
from torch import Tensor
from torch.nn.functional import cross_entropy
from torch.optim.lr_scheduler import OneCycleLR, StepLR
from torchmetrics import MeanMetric
from torchmetrics.classification import MulticlassAccuracy

from conceptlight.losses import diversity_loss
from conceptlight.models.classifiers import Classifier, Output
from lightning_modules.settings import TrainingSettings


class ClassifierModule(LightningModule):
    """Trains `model` with cross-entropy and the diversity loss. Its keys in the log begin with `name`."""

    name: str

    def __init__(self, model: Classifier, settings: TrainingSettings) -> None:
        super().__init__()
        self.model = model
        self.settings = settings
        self.accuracy = MulticlassAccuracy(len(model.class_weights), average="micro", validate_args=False)
        self.mean_loss = MeanMetric(nan_strategy="disable")
        self.mean_diversity = MeanMetric(nan_strategy="disable")
        self._seed = torch.initial_seed()

    def forward(self, images: Tensor) -> Output:
        return self.model(images)

    def on_train_epoch_start(self) -> None:
        # Each rank gets dropout masks of its own, and an epoch gets the same ones after an interruption.
        torch.manual_seed(np.random.default_rng([self._seed, self.current_epoch, self.global_rank]).integers(2**32))

    def training_step(self, batch: tuple[Tensor, Tensor]) -> Tensor:
        images, labels = batch
        output = self(images)
        predicted = output.logits.argmax(dim=1)
        diversity = diversity_loss(output.maps, self.model.class_weights[predicted])
        loss = cross_entropy(output.logits, labels) + self.settings.diversity * diversity

        self.accuracy.update(predicted, labels)
        self.mean_loss.update(loss.detach(), len(labels))
        self.mean_diversity.update(diversity.detach(), len(labels))
        curves = {"accuracy": self.accuracy, "loss": self.mean_loss, "diversity": self.mean_diversity}
        for name, metric in curves.items():
            self.log(f"{self.name}/train_{name}", metric, on_step=False, on_epoch=True)
        self.log(f"{self.name}/step_loss", loss)
        self.log(f"{self.name}/lr", self.trainer.optimizers[0].param_groups[0]["lr"])
        return loss

    def parameter_groups(self) -> list[dict[str, Any]]:
        return [{"params": self.model.backbone.parameters(), "lr": self.settings.lr}]

    def configure_optimizers(self) -> OptimizerLRSchedulerConfig:
        settings, groups = self.settings, self.parameter_groups()
        optimizer: torch.optim.Optimizer
        if settings.optimizer == "sgd":
            optimizer = torch.optim.SGD(groups, momentum=settings.momentum, weight_decay=settings.weight_decay)
        else:
            optimizer = torch.optim.AdamW(groups, weight_decay=settings.weight_decay)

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
