"""The dense model and the QPM, which are heads over the spatial means of a backbone's maps."""

from typing import Any

import torch
from torch import Tensor, nn

from conceptlight.encoders.base import Tokens
from conceptlight.models.adapter import AdaptedEncoder, TokenReader
from conceptlight.models.backbone import Backbone
from conceptlight.models.linear import Output
from conceptlight.parts.features import PartFeatures
from conceptlight.qpm.interpretability import spatial_diversity


class _WithMaps(nn.Module):
    def diversity(self, output: Output) -> Tensor:
        """[B]: SID@5 of the predicted class's features."""
        weights: Any = self.class_weights
        return spatial_diversity(output.maps, weights[output.logits.argmax(dim=1)])


class DenseModel(_WithMaps):
    """The black box: every class weighs every feature."""

    def __init__(
        self, backbone: Backbone | TokenReader, n_classes: int, dropout: float = 0.0, temperature: float = 1.0
    ) -> None:
        super().__init__()
        self.temperature = temperature
        self.backbone = backbone
        self.norm = backbone.norm_after_pooling()
        self.dropout = nn.Dropout(dropout)
        self.linear = nn.Linear(backbone.n_features, n_classes)

    @property
    def class_weights(self) -> Tensor:
        """[C, F]"""
        return self.linear.weight * self.norm.weight if isinstance(self.norm, nn.LayerNorm) else self.linear.weight

    def forward(self, images: Tensor | Tokens) -> Output:
        maps = self.backbone(images)
        features = self.dropout(self.norm(maps.mean(dim=(2, 3))))
        return Output(self.linear(features) / self.temperature, features, maps)


class QPM(_WithMaps):
    """Each class is the plain sum of a few standardised features. Only the backbone has parameters.

    Args:
        selected: [K] channels of the backbone that are kept.
        assignment: bool [C, K].
        feature_mean: [K], from the dense model on the training images.
        feature_std: [K], likewise, times the temperature.
        is_rectified: A standardised feature under 0 counts as 0, which makes it a CHiQPM.
    """

    selected: Tensor
    assignment: Tensor
    feature_mean: Tensor
    feature_std: Tensor

    def __init__(
        self,
        backbone: Backbone | TokenReader | AdaptedEncoder,
        selected: Tensor,
        assignment: Tensor,
        feature_mean: Tensor,
        feature_std: Tensor,
        dropout: float = 0.0,
        is_rectified: bool = False,
    ) -> None:
        super().__init__()
        self.backbone, self.is_rectified = backbone, is_rectified
        self.dropout = nn.Dropout(dropout)
        self.register_buffer("selected", selected.long())
        self.register_buffer("assignment", assignment.bool())
        self.register_buffer("feature_mean", feature_mean.float())
        self.register_buffer("feature_std", feature_std.float())

    @property
    def class_weights(self) -> Tensor:
        """[C, K]"""
        return self.assignment.float()

    @property
    def feature_parts(self) -> Tensor | None:
        """[K]: the part that each feature reads, if the backbone has parts."""
        return self._reader.part_of[self.selected] if isinstance(self._reader, PartFeatures) else None

    def gates(self, tokens: Tensor | Tokens) -> Tensor:
        """[B, G, rows, columns] from 0 to 1: where each part is, for a backbone that has parts."""
        assert isinstance(self._reader, PartFeatures)
        assert isinstance(tokens, Tokens)
        return self._reader.finder(tokens.patches.float()).unflatten(2, self._reader.finder.grid)

    @property
    def _reader(self) -> nn.Module:
        return self.backbone.adapter if isinstance(self.backbone, AdaptedEncoder) else self.backbone

    def forward(self, images: Tensor | Tokens) -> Output:
        return self._read(self.backbone(images, self.selected))

    def with_embeddings(self, images: Tensor) -> tuple[Output, Tensor]:
        """Also the images as [B, D]: a frozen encoder's CLS tokens, or the means of all the backbone's maps."""
        if isinstance(self.backbone, AdaptedEncoder):
            tokens = self.backbone.encoder(images)
            return self._read(self.backbone.adapter(tokens, self.selected)), tokens.cls
        maps = self.backbone(images)
        return self._read(maps.index_select(1, self.selected)), maps.float().mean(dim=(2, 3))

    def _read(self, maps: Tensor) -> Output:
        maps = maps.float()
        features = (self.dropout(maps.mean(dim=(2, 3))) - self.feature_mean) / self.feature_std
        features = features.relu() if self.is_rectified else features
        # Classes differ by one term of the sum, which half precision would round coarsely.
        with torch.autocast(maps.device.type, enabled=False):
            return Output(features @ self.class_weights.T, features, maps)


Classifier = DenseModel | QPM
