"""What a foundation model sees of each of a QPM's features (MonoQPM, figure 8 and equation 20)."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import interpolate, max_pool2d

from conceptlight.arrays import Array, row_cosines
from conceptlight.encoders.base import ImageEncoder
from conceptlight.encoders.choice import ImageEncoderSettings, image_encoder
from conceptlight.errors import InputError, require_at_least
from conceptlight.inference import exactly
from conceptlight.qpm.model import QPM

View = Literal["cls", "weighted_tokens", "masked_cls", "pooled_masked_cls"]


@dataclass(frozen=True)
class ViewSettings:
    """Concept Classes Similarity as a vision transformer sees it. It takes a pass for each test image and feature.

    Args:
        encoder: Named as in image_encoder.name, such as facebook/dinov2-small. Without one, it is not measured.
        image_size: The side at which the encoder sees the images.
        images_per_class: Use a seeded subset of the images.
    """

    encoder: str | None = None
    image_size: int = 224
    images_per_class: int | None = None

    def __post_init__(self) -> None:
        require_at_least(1, {"image_size": self.image_size, "images_per_class": self.images_per_class})

    def build_encoder(self) -> ImageEncoder:
        try:
            return image_encoder(ImageEncoderSettings(str(self.encoder)), (self.image_size,) * 2)
        except InputError as error:  # It names DOT-CBM's keys.
            message = str(error).replace("image_encoder.name, image_encoder.options", "the key `encoder`")
            raise InputError(message.replace("data.image_size", "The encoder's image_size")) from error

    def subset(self, labels: Array, seed: int) -> Array:
        """Rows, in order."""
        shuffled = np.random.default_rng(seed).permutation(len(labels))
        chosen = [shuffled[labels[shuffled] == label][: self.images_per_class] for label in np.unique(labels)]
        return np.sort(np.concatenate(chosen))


@dataclass(frozen=True, eq=False)
class FeatureEmbeddings:
    """`vectors` [n, m, D] has one for each image and each feature of its class, in the order of the features."""

    vectors: Array
    labels: Array
    assignment: Array

    @property
    def width(self) -> int:
        return self.vectors.shape[2]

    def of(self, feature: int, rows: Array) -> Array:
        """[len(rows), D], for images whose classes have the feature."""
        return self.vectors[rows, self.assignment[self.labels[rows], :feature].sum(axis=1)]

    def similarity(self, feature: int, classes: Array) -> Array:
        """Equation 20: the cosines of these classes' mean embeddings, and NaN for a class with no image."""
        sums = np.stack([self.of(feature, np.flatnonzero(self.labels == label)).sum(axis=0) for label in classes])
        is_known = np.isin(classes, self.labels)
        return np.where(is_known[:, None] & is_known, row_cosines(sums), np.nan)


def embed_features(
    qpm: QPM, encoder: ImageEncoder, batches: Iterable[tuple[Tensor, Tensor]], view: View
) -> FeatureEmbeddings:
    """`batches` are of uint8 images on the QPM's device, with labels."""
    vectors, all_labels = [], []
    encoder.to(qpm.assignment.device)
    with exactly(qpm.assignment.device):
        for images, labels in batches:
            maps = qpm(images).maps[qpm.assignment[labels]].unflatten(0, (len(labels), -1))
            pixels = interpolate(images.float(), tuple(encoder.blueprint.size), mode="bilinear", antialias=True)
            vectors.append(_embed(encoder, pixels, maps, view).cpu())
            all_labels.append(labels)
    return FeatureEmbeddings(torch.cat(vectors).numpy(), torch.cat(all_labels).numpy(), qpm.assignment.cpu().numpy())


def _embed(encoder: ImageEncoder, pixels: Tensor, maps: Tensor, view: View) -> Tensor:
    """[B, m, D] from pixels [B, 3, height, width] and maps [B, m, H, W]."""
    if view == "cls":
        return encoder(pixels).cls[:, None].expand(-1, maps.shape[1], -1)
    # From 0 to 1, also where the backbone's maps are signed.
    masks = maps - maps.amin(dim=(2, 3), keepdim=True)
    masks = masks / masks.amax(dim=(2, 3), keepdim=True).clamp_min(1e-12)
    if view == "weighted_tokens":
        weights = interpolate(masks, encoder.blueprint.grid, mode="bilinear").flatten(2)
        return weights @ encoder(pixels).patches / weights.sum(dim=2, keepdim=True).clamp_min(1e-12)
    if view == "pooled_masked_cls":
        masks = max_pool2d(masks, 3, stride=1, padding=1)
    masks = interpolate(masks, pixels.shape[2:], mode="bilinear")
    return torch.stack([encoder(pixels * mask[:, None]).cls for mask in masks.unbind(dim=1)], dim=1)
