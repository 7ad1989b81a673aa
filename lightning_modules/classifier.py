"""What dense training and fine-tuning share: a backbone under cross-entropy and the diversity loss."""

from typing import Any

from torch import Tensor
from torch.nn.functional import cross_entropy

from conceptlight.losses import diversity_loss
from conceptlight.models.classifiers import Classifier
from lightning_modules.base import StageModule
from lightning_modules.settings import TrainingSettings


class ClassifierModule(StageModule):
    model: Classifier
    settings: TrainingSettings

    def __init__(self, model: Classifier, settings: TrainingSettings) -> None:
        super().__init__(model, settings, curves=["diversity"])

    def training_step(self, batch: tuple[Tensor, Tensor]) -> Tensor:
        images, labels = batch
        output = self(images)
        diversity = diversity_loss(output.maps, self.model.class_weights[output.logits.argmax(dim=1)])
        loss = self.mean_loss(cross_entropy(output.logits, labels, reduction="none"), labels)
        loss = loss + self.settings.diversity * diversity
        return self.finish_step(loss, output.logits, labels, {"diversity": diversity})

    def parameter_groups(self) -> list[dict[str, Any]]:
        return [{"params": self.model.backbone.parameters(), "lr": self.settings.lr}]
