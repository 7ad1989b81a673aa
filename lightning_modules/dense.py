"""The first stage: an ordinary classifier, whose features the quadratic program chooses from."""

from collections.abc import Mapping
from typing import Any

from conceptlight.errors import InputError, require_at_least
from conceptlight.qpm.model import DenseModel
from conceptlight.settings import settings_of
from lightning_modules.base import ClassWeights
from lightning_modules.classifier import AnyBackbone, ClassifierModule, backbone_of
from lightning_modules.settings import DenseSettings, ImageSize


class DenseModule(ClassifierModule):
    """A backbone under one linear layer. Its batches are (images, labels), with uint8 images or floats from 0 to 1.

    Args:
        backbone: A timm model's name, its `BackboneSettings`, or a network from normalised pixels to maps [B, F, H, W].
        settings: Or a mapping of those that differ from the defaults. The Trainer decides the number of epochs.
        class_weights: [C], what each image's cross-entropy is multiplied by. By default, the datamodule's.
        image_size: For a backbone that cannot take the size it was pretrained on, or that takes only one.
        normalized: The loaders' images are normalised already, and reach the network as they are.
    """

    name = "dense"
    model: DenseModel
    settings: DenseSettings

    def __init__(
        self,
        backbone: AnyBackbone,
        n_classes: int,
        settings: DenseSettings | Mapping[str, Any] | None = None,
        *,
        class_weights: ClassWeights = None,
        image_size: ImageSize | None = None,
        normalized: bool = False,
    ) -> None:
        settings = settings_of(DenseSettings(), settings)
        require_at_least(2, {"n_classes": n_classes})
        if settings.from_run:
            raise InputError("dense.from_run is for conceptlight.fit. Here, use DenseModule.load_from_checkpoint.")
        model = DenseModel(backbone_of(backbone, image_size), int(n_classes), settings.dropout, settings.temperature)
        super().__init__(model, settings, class_weights, normalized)

    def parameter_groups(self) -> list[dict[str, Any]]:
        head = [*self.model.norm.parameters(), *self.model.linear.parameters()]
        return [*super().parameter_groups(), {"params": head, "lr": self.settings.head_lr}]

    def arguments(self) -> dict[str, Any]:
        return super().arguments() | {"n_classes": self.n_classes}
