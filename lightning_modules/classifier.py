"""What dense training and fine-tuning share: a backbone under cross-entropy and the losses that shape its maps."""

from typing import Any

from torch import Tensor
from torch.nn.functional import cross_entropy

from conceptlight.encoders.base import Tokens
from conceptlight.models.linear import Output
from conceptlight.qpm.losses import diversity_loss, sparsity_loss
from conceptlight.qpm.model import Classifier
from lightning_modules.base import StageModule
from lightning_modules.settings import TrainingSettings


class ClassifierModule(StageModule):
    model: Classifier
    settings: TrainingSettings

    def __init__(self, model: Classifier, settings: TrainingSettings) -> None:
        sparsities = {"map_sparsity": settings.map_sparsity, "feature_sparsity": settings.feature_sparsity}
        self._weights = {"diversity": settings.diversity} | {name: each for name, each in sparsities.items() if each}
        super().__init__(model, settings, curves=list(self._weights))

    def training_step(self, batch: tuple[Tensor | Tokens, Tensor]) -> Tensor:
        images, labels = batch
        output = self(images)
        logits = output.logits * self.settings.temperature  # The model has divided by it.
        terms = {"diversity": diversity_loss(output.maps, self.model.class_weights[logits.argmax(dim=1)])}
        if self.settings.map_sparsity:
            terms["map_sparsity"] = sparsity_loss(output.maps)
        if self.settings.feature_sparsity:
            terms["feature_sparsity"] = sparsity_loss(self.plain_features(output))
        losses = cross_entropy(logits, labels, reduction="none", label_smoothing=self.settings.label_smoothing)
        loss = self.mean_loss(losses, labels) + sum(self._weights[name] * term for name, term in terms.items())
        return self.finish_step(loss, logits, labels, terms)

    def plain_features(self, output: Output) -> Tensor:
        """As they would be at temperature 1."""
        return output.features

    def parameter_groups(self) -> list[dict[str, Any]]:
        return [{"params": self.model.backbone.parameters(), "lr": self.settings.lr}]
