"""What dense training and fine-tuning share: a backbone under cross-entropy and the losses that shape its maps."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any, TypeAlias

from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from conceptlight.arrays import sent_to
from conceptlight.encoders.base import Tokens
from conceptlight.errors import InputError
from conceptlight.io.loaders import as_pixels
from conceptlight.models.adapter import TokenReader
from conceptlight.models.backbone import TIMMS_KEYS, Backbone, BackboneSettings
from conceptlight.models.linear import Output
from conceptlight.parts.features import PartFeatures
from conceptlight.parts.teacher import Teacher
from conceptlight.qpm.losses import diversity_loss, sparsity_loss
from conceptlight.qpm.model import Classifier
from lightning_modules.base import ClassWeights, Objective, StageModule, Term
from lightning_modules.settings import ImageSize, TrainingSettings, height_and_width

AnyBackbone: TypeAlias = str | BackboneSettings | nn.Module | Mapping[str, Any]


class ClassifierModule(StageModule):
    """With a `teacher`, it trains on that teacher's mixes of part vectors and on its targets."""

    model: Classifier
    teacher: Teacher | None
    settings: TrainingSettings

    def __init__(
        self, model: Classifier, settings: TrainingSettings, class_weights: ClassWeights, normalized: bool
    ) -> None:
        super().__init__(model, len(model.class_weights), settings, class_weights)
        self.normalized, self.teacher = normalized, None

    def on_train_epoch_start(self) -> None:
        super().on_train_epoch_start()
        self.begin_epoch(self.current_epoch)

    def begin_epoch(self, epoch: int) -> None:
        """For a loss that changes with the epochs. A plain loop calls it too."""

    def inputs(self, images: Any) -> Tensor | Tokens:
        if not isinstance(backbone := self.model.backbone, Backbone):
            return images
        images = sent_to(backbone.pixel_mean.device, images) if isinstance(images, Tensor) else images
        return as_pixels(images, (backbone.pixel_mean, backbone.pixel_std) if self.normalized else None)

    def objective(self, inputs: Tensor | Tokens, labels: Tensor) -> Objective:
        inputs, targets = self.teacher(inputs, labels) if self.teacher and self.model.training else (inputs, labels)
        settings, output = self.settings, self.model(inputs)
        logits = output.logits * settings.temperature  # The model has divided by it.
        terms = self.further_terms(inputs, output, labels)
        if not isinstance(self.model.backbone, PartFeatures):  # Where a part's map lies is not trained.
            predicted = self.model.class_weights[logits.argmax(dim=1)]
            terms["diversity"] = Term(settings.diversity, diversity_loss(output.maps, predicted))
        if settings.map_sparsity:
            terms["map_sparsity"] = Term(settings.map_sparsity, sparsity_loss(output.maps))
        if settings.feature_sparsity:
            terms["feature_sparsity"] = Term(settings.feature_sparsity, sparsity_loss(self.plain_features(output)))
        losses = cross_entropy(logits, targets, reduction="none", label_smoothing=settings.label_smoothing)
        return Objective(output.logits, self.mean_loss(losses, labels), terms)

    def further_terms(self, inputs: Any, output: Output, labels: Tensor) -> dict[str, Term]:
        return {}

    def plain_features(self, output: Output) -> Tensor:
        """As they would be at temperature 1."""
        return output.features

    def parameter_groups(self) -> list[dict[str, Any]]:
        return [{"params": self.model.backbone.parameters(), "lr": self.settings.lr}]

    def arguments(self) -> dict[str, Any]:
        backbone = self.model.backbone
        found = {"settings": asdict(self.settings), "class_weights": self.class_weights, "normalized": self.normalized}
        if not isinstance(backbone, Backbone):
            return found | {"backbone": {"class_path": type(backbone).__name__}}
        settings = backbone.settings.untrained()
        keys = ("class_path",) if settings.class_path else TIMMS_KEYS
        return found | {"backbone": {key: getattr(settings, key) for key in keys}, "image_size": backbone.image_size}


def backbone_of(given: AnyBackbone, image_size: ImageSize | None) -> Backbone | TokenReader:
    """A mapping comes from a checkpoint, so it must neither import a class nor open a file."""
    size = None if image_size is None else height_and_width(image_size)
    if isinstance(given, Backbone | TokenReader):
        return given
    if isinstance(given, nn.Module):
        return Backbone(BackboneSettings(class_path=f"{type(given).__module__}.{type(given).__name__}"), size, given)
    if isinstance(given, Mapping):
        if own := given.get("class_path"):
            raise InputError(
                f"The backbone was {own!r:.200}, and a checkpoint runs no code. "
                "Build one again, and pass it: load_from_checkpoint(path, backbone=network)."
            )
        if set(given) != set(TIMMS_KEYS):
            raise InputError("backbone must be a timm model's name, a BackboneSettings or a torch.nn.Module.")
        given = BackboneSettings(**given).untrained()
    settings = BackboneSettings(given) if isinstance(given, str) else given
    if settings.is_frozen:
        raise InputError(
            f"backbone: {settings.name!r} is a vision transformer, which stays frozen. "
            "Train on it with conceptlight.fit, or name a network that ends in a feature map, such as resnet18.a1_in1k."
        )
    return Backbone(settings, size)
