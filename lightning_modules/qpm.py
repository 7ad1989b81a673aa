"""Fine-tuning: the assignment stays fixed, and the backbone's features adapt to their classes."""

from collections.abc import Mapping

from torch import Tensor

from conceptlight.models.backbone import Backbone
from conceptlight.models.classifiers import QPM
from lightning_modules.classifier import ClassifierModule
from lightning_modules.settings import FinetuneSettings


class QPMModule(ClassifierModule):
    """`head` holds the QPM's `selected`, `assignment`, `feature_mean` and `feature_std`."""

    name = "qpm"
    model: QPM

    def __init__(self, backbone: Backbone, head: Mapping[str, Tensor], settings: FinetuneSettings) -> None:
        super().__init__(QPM(backbone, dropout=settings.dropout, **head), settings)
