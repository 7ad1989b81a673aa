"""A linear layer on features that no longer change: DOT-CBM's head, and the probe that it is compared with."""

from torch import Tensor
from torch.nn.functional import cross_entropy

from conceptlight.models.linear import LinearModel
from lightning_modules.base import StageModule
from lightning_modules.settings import HeadSettings


class LinearModule(StageModule):
    model: LinearModel
    settings: HeadSettings

    def __init__(self, name: str, model: LinearModel, settings: HeadSettings) -> None:
        super().__init__(model, settings)
        self.name = name

    def training_step(self, batch: tuple[Tensor, Tensor]) -> Tensor:
        features, labels = batch
        logits = self(features).logits * self.model.temperature
        loss = self.mean_loss(cross_entropy(logits, labels, reduction="none"), labels)
        return self.finish_step(loss, logits, labels, {})
