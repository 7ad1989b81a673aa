"""Fine-tuning a QPM whose features were born with names, and must go on deserving them."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import softplus

from conceptlight.models.linear import Output
from conceptlight.parts.features import PartFeatures
from lightning_modules.base import Term
from lightning_modules.qpm import QPMModule
from lightning_modules.settings import FinetuneSettings


class NamedQPMModule(QPMModule):
    """It trains on part vectors, with a further loss for how far each feature has left the one that it was born as.

    That loss is the squared error of a learnt line from the feature to its standardised self at birth. For the best
    line it is 1 less the squared correlation, but unlike that it is a mean over images, so ranks can share a batch.

    Args:
        backbone: As it was born, with no hidden layer.
        anchors: [K], the weight of that loss for each feature.
    """

    born_weight: Tensor
    born_bias: Tensor
    anchors: Tensor

    def __init__(
        self, backbone: PartFeatures, head: Mapping[str, Tensor], settings: FinetuneSettings, anchors: Tensor
    ) -> None:
        super().__init__(backbone, head, settings)
        self.register_buffer("born_weight", backbone.last.weight.detach().clone(), persistent=False)
        self.register_buffer("born_bias", backbone.last.bias.detach().clone(), persistent=False)
        self.register_buffer("anchors", anchors, persistent=False)
        self.log_slope, self.offset = (nn.Parameter(torch.zeros(len(anchors))) for _ in range(2))

    def further_terms(self, inputs: Any, output: Output, labels: Tensor) -> dict[str, Term]:
        qpm = self.model
        assert isinstance(qpm.backbone, PartFeatures)
        vectors = inputs if isinstance(inputs, Tensor) else qpm.backbone.vectors(inputs)  # Validation passes tokens.
        born = softplus(vectors.transpose(0, 1) @ self.born_weight + self.born_bias).transpose(0, 1).flatten(1)
        born = (born[:, qpm.selected] - qpm.feature_mean) / qpm.feature_std * self.settings.temperature
        born = born.relu() if self.settings.relu else born
        errors = (self.plain_features(output) * self.log_slope.exp() + self.offset - born).square()
        return super().further_terms(inputs, output, labels) | {"anchor": Term(1.0, (errors * self.anchors).mean())}

    def parameter_groups(self) -> list[dict[str, Any]]:
        line = {"params": [self.log_slope, self.offset], "lr": self.settings.lr, "weight_decay": 0.0}
        return [*super().parameter_groups(), line]


class UnnamedQPMModule(QPMModule):
    """The QPM that the dense model's own features give, which shows what naming costs."""

    name = "unnamed"
