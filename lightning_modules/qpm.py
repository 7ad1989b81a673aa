"""Fine-tuning: the assignment stays fixed, and the backbone's features adapt to their classes."""

import logging
from collections.abc import Mapping
from dataclasses import replace

from torch import Tensor

from conceptlight.models.adapter import Adapter
from conceptlight.models.backbone import Backbone
from conceptlight.models.linear import Output
from conceptlight.qpm.model import QPM
from lightning_modules.classifier import ClassifierModule
from lightning_modules.settings import FinetuneSettings

log = logging.getLogger("conceptlight")


class QPMModule(ClassifierModule):
    """`head` holds the QPM's `selected`, `assignment`, `feature_mean` and `feature_std`."""

    name = "qpm"
    model: QPM

    def __init__(self, backbone: Backbone | Adapter, head: Mapping[str, Tensor], settings: FinetuneSettings) -> None:
        # Within the features, the temperature leaves each logit the plain sum that the explanations show.
        tempered = {**head, "feature_std": head["feature_std"] * settings.temperature}
        super().__init__(QPM(backbone, dropout=settings.dropout, **tempered), _limited(settings, head))

    def plain_features(self, output: Output) -> Tensor:
        return output.features * self.settings.temperature


def _limited(settings: FinetuneSettings, head: Mapping[str, Tensor]) -> FinetuneSettings:
    """With few classes, a dense feature is strong and fires on many images.

    Its maps could then cost more than all that cross-entropy gains from it, and training would switch it off for good.
    """
    cost, limit = settings.map_sparsity * head["feature_mean"].abs().mean().item(), settings.map_sparsity_limit
    if limit is None or cost <= limit:
        return settings
    weight = settings.map_sparsity * limit / cost
    log.info("  finetune.map_sparsity_limit lowers the weight of the maps' sparsity to %.2g", weight)
    return replace(settings, map_sparsity=weight)
