"""Fine-tuning: the assignment stays fixed, and the backbone's features adapt to their classes."""

from collections.abc import Mapping

from torch import Tensor

from conceptlight.models.adapter import Adapter
from conceptlight.models.backbone import Backbone
from conceptlight.models.classifiers import QPM, Output
from lightning_modules.classifier import ClassifierModule
from lightning_modules.settings import FinetuneSettings


class QPMModule(ClassifierModule):
    """`head` holds the QPM's `selected`, `assignment`, `feature_mean` and `feature_std`."""

    name = "qpm"
    model: QPM

    def __init__(self, backbone: Backbone | Adapter, head: Mapping[str, Tensor], settings: FinetuneSettings) -> None:
        # Within the features, the temperature leaves each logit the plain sum that the explanations show.
        tempered = {**head, "feature_std": head["feature_std"] * settings.temperature}
        super().__init__(QPM(backbone, dropout=settings.dropout, **tempered), settings)

    def plain_features(self, output: Output) -> Tensor:
        return output.features * self.settings.temperature
