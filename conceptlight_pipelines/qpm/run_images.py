"""A run's stored QPM together with its images."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import torch
from PIL import Image
from torch import Tensor

from conceptlight import inference, progress
from conceptlight.arrays import Array
from conceptlight.encoders.base import Tokens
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
        loader = self.data.loader(chosen, self.device, self.data.batch_size)
        for images, labels in progress.progress_bar(
            f"{split} images", loader, show=progress.is_showing(), unit="batch"
        ):
            yield images.to(self.device), labels.clone()

    def open(self, row: int) -> Image.Image:
        """A training image."""
        return self._training[row].picture.open()

    def maps(self, rows: Sequence[int]) -> Array:
        with inference.exactly(self.device):
            if isinstance(backbone := self.qpm.backbone, AdaptedEncoder):
                return backbone.adapter(self._tokens(backbone, rows), self.qpm.selected).numpy(force=True)
            return self.qpm(self._pixels(rows)).maps.numpy(force=True)

    def gates(self, rows: Sequence[int]) -> Array:
        """For a backbone with parts."""
        backbone = self.qpm.backbone
        assert isinstance(backbone, AdaptedEncoder)
        with inference.exactly(self.device):
            gates = backbone.adapter.get_submodule("finder")(self._tokens(backbone, rows).patches)
        return gates.unflatten(2, backbone.encoder.blueprint.grid).numpy(force=True)

    def _tokens(self, backbone: AdaptedEncoder, rows: Sequence[int]) -> Tokens:
        return self.tokens_of(rows).to(self.device) if self.tokens_of else backbone.encoder(self._pixels(rows))

    def _pixels(self, rows: Sequence[int]) -> Tensor:
        return torch.stack([self.model.preprocessing(self.open(row)) for row in rows]).to(self.device)

    @cached_property
    def _training(self) -> list[Sample]:
        return self.data.catalog.of("train")
