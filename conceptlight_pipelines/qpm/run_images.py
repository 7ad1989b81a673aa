"""A run's stored QPM together with its images."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from conceptlight import inference, progress
from conceptlight.arrays import Array
from conceptlight.models.adapter import AdaptedEncoder
from conceptlight.qpm.model import QPM
from conceptlight.qpm.stored import StoredQPM
from conceptlight.serving.model_folder import read_model
from datamodules import ImageDataModule
from datamodules.catalog import Sample
from datamodules.loaders.loading import EvaluationImages


@dataclass(frozen=True)
class RunImages:
    """For one rank alone.

    Args:
        tokens_of: For rows of the training images, if a frozen encoder's are cached.
    """

    model_folder: Path
    data: ImageDataModule
    device: torch.device
    trusts_code: bool
    tokens_of: Callable[[Sequence[int]], Any] | None = None

    @cached_property
    def qpm(self) -> QPM:
        return self.model.qpm.to(self.device)

    @cached_property
    def model(self) -> StoredQPM:
        model = read_model(self.model_folder, trust_code=self.trusts_code)
        assert isinstance(model, StoredQPM)
        return model

    def batches(self, split: Literal["train", "test"], rows: Array) -> Iterator[tuple[Tensor, Tensor]]:
        samples = self.data.catalog.of(split)
        chosen = EvaluationImages([samples[row] for row in rows], self.model.preprocessing)
        loader = self.data.loader(chosen, self.device, self.data.images_at_once(self.device))
        for images, labels in progress.progress_bar(
            f"{split} images", loader, show=progress.is_showing(), unit="batch"
        ):
            yield images.to(self.device), labels.clone()

    def open(self, row: int) -> Image.Image:
        """A training image."""
        return self._training[row].picture.open()

    def maps(self, rows: Sequence[int]) -> Array:
        return np.stack([maps for maps, _ in self._looked_at(rows)])

    def gates(self, rows: Sequence[int]) -> Array:
        """For a backbone with parts."""
        return np.stack([gates for _, gates in self._looked_at(rows)])

    def _looked_at(self, rows: Sequence[int]) -> list[tuple[Array, Array]]:
        """Each image's maps and gates. With parts, an image is asked for twice, and so they are kept."""
        backbone, has_parts = self.qpm.backbone, self.qpm.feature_parts is not None
        found = self._kept if has_parts else {}
        if new := [row for row in rows if row not in found]:
            with inference.exactly(self.device):
                if isinstance(backbone, AdaptedEncoder):
                    tokens = (
                        self.tokens_of(new).to(self.device) if self.tokens_of else backbone.encoder(self._pixels(new))
                    )
                    maps = backbone.adapter(tokens, self.qpm.selected)
                else:
                    maps = self.qpm(self._pixels(new)).maps
                gates = self.qpm.gates(tokens) if has_parts else maps[:, :0]
            found.update(zip(new, zip(maps.numpy(force=True), gates.numpy(force=True), strict=True), strict=True))
        return [found[row] for row in rows]

    @cached_property
    def _kept(self) -> dict[int, tuple[Array, Array]]:
        return {}

    def _pixels(self, rows: Sequence[int]) -> Tensor:
        return torch.stack([self.model.preprocessing(self.open(row)) for row in rows]).to(self.device)

    @cached_property
    def _training(self) -> list[Sample]:
        return self.data.catalog.of("train")
