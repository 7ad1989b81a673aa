"""The first stage: an ordinary classifier, whose features the quadratic program chooses from."""

from typing import Any

from conceptlight.models.adapter import Adapter
from conceptlight.models.backbone import Backbone
from conceptlight.qpm.model import DenseModel
from lightning_modules.classifier import ClassifierModule
from lightning_modules.settings import DenseSettings


class DenseModule(ClassifierModule):
    name = "dense"
    model: DenseModel
    settings: DenseSettings

    def __init__(self, backbone: Backbone | Adapter, n_classes: int, settings: DenseSettings) -> None:
        super().__init__(DenseModel(backbone, n_classes, settings.dropout, settings.temperature), settings)

    def parameter_groups(self) -> list[dict[str, Any]]:
        head = [*self.model.norm.parameters(), *self.model.linear.parameters()]
        return [*super().parameter_groups(), {"params": head, "lr": self.settings.head_lr}]
