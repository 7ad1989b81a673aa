"""A linear layer on features that no longer change: DOT-CBM's head, and the probe that it is compared with."""

from torch import Tensor
from torch.nn.functional import cross_entropy

from conceptlight.models.linear import LinearModel
from lightning_modules.base import Objective, StageModule
from lightning_modules.settings import HeadSettings


class LinearModule(StageModule):
    model: LinearModel
    settings: HeadSettings

    def __init__(self, name: str, model: LinearModel, settings: HeadSettings) -> None:
        super().__init__(model, model.linear.out_features, settings)
        self.name = name

    def objective(self, inputs: Tensor, labels: Tensor) -> Objective:
        logits = self.model(inputs).logits
        losses = cross_entropy(logits, labels, reduction="none")
        return Objective(logits, self.mean_loss(losses, labels))
