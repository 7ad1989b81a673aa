"""A run's stored QPM together with its images."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor
from torchvision.transforms.functional import to_pil_image

from conceptlight import inference, progress
from conceptlight.arrays import Array
from conceptlight.models.adapter import AdaptedEncoder
from conceptlight.qpm.model import QPM
from conceptlight.qpm.report.feature_examples import Example
from conceptlight.qpm.stored import StoredQPM
from conceptlight.serving.model_folder import read_model
from datamodules import ImageDataModule
from datamodules.catalog import Sample
from datamodules.loaders.loading import EvaluationImages

_EXAMPLES_AT_ONCE = 16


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
        return self._model.qpm.to(self.device)

    @cached_property
    def _model(self) -> StoredQPM:
        model = read_model(self.model_folder, trust_code=self.trusts_code)
        assert isinstance(model, StoredQPM)
        return model

    def batches(self, split: Literal["train", "test"], rows: Array) -> Iterator[tuple[Tensor, Tensor]]:
        samples = self.data.catalog.of(split)
        chosen = EvaluationImages([samples[row] for row in rows], self._model.preprocessing)
        loader = self.data.loader(chosen, self.device, self.data.batch_size)
        for images, labels in progress.progress_bar(
            f"{split} images", loader, show=progress.is_showing(), unit="batch"
        ):
            yield images.to(self.device), labels.clone()

    def examples(self, feature: int, rows: Sequence[int]) -> list[Example]:
        """Of the training images. A class has several features, so each image's peaks are kept for the others."""
        new = [row for row in dict.fromkeys(map(int, rows)) if row not in self._peaks]
        for start in range(0, len(new), _EXAMPLES_AT_ONCE):
            batch = new[start : start + _EXAMPLES_AT_ONCE]
            with inference.exactly(self.device):
                maps = self._maps(batch).cpu()
            y, x = np.unravel_index(maps.flatten(2).argmax(dim=2).numpy(), maps.shape[2:])
            centres = np.stack([(x + 0.5) / maps.shape[3], (y + 0.5) / maps.shape[2]], axis=2)
            self._peaks.update(zip(batch, centres, strict=True))
        return [Example(to_pil_image(self._pixels(row)), tuple(self._peaks[row][feature].tolist())) for row in rows]

    def _maps(self, rows: Sequence[int]) -> Tensor:
        if self.tokens_of and isinstance(backbone := self.qpm.backbone, AdaptedEncoder):
            return backbone.adapter(self.tokens_of(rows).to(self.device), self.qpm.selected)
        return self.qpm(torch.stack([self._pixels(row) for row in rows]).to(self.device)).maps

    def _pixels(self, row: int) -> Tensor:
        return self._model.preprocessing(self._training[row].picture.open())

    @cached_property
    def _peaks(self) -> dict[int, Array]:
        return {}

    @cached_property
    def _training(self) -> list[Sample]:
        return self.data.catalog.of("train")
