"""A dataset as a backbone on parts sees it."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch import Tensor

from conceptlight.encoders.base import IMAGES_AT_ONCE
from conceptlight.parts.finder import PartFinder
from datamodules.catalog import Split
from datamodules.loaders.encoded import EncodedImages
from datamodules.loaders.features import FeatureTables


class PartVectors(FeatureTables):
    """Training reads the part vectors [N, G, d] alone. Evaluation reads the tokens, as prediction will."""

    def __init__(self, tokens: EncodedImages, finder: PartFinder, vectors: Tensor, mirrored: Tensor | None) -> None:
        super().__init__(tokens.images, {"train": vectors}, mirrored)
        self.tokens, self.finder, self.code_widths, self._vectors = tokens, finder, tokens.code_widths, vectors

    def class_means(self) -> Tensor:
        """[C, G, d]"""
        labels = torch.tensor(self.catalog.labels("train"))
        by_class = labels.argsort(stable=True).split(labels.bincount(minlength=len(self.catalog.class_names)).tolist())
        return torch.stack([self._vectors[rows].sum(dim=0) / max(len(rows), 1) for rows in by_class])

    def evaluation_loader(self, split: Split, device: torch.device | None = None) -> Any:
        return self.tokens.evaluation_loader(split, device)

    def codes(self) -> Iterator[Tensor]:
        return codes_under_parts(self.tokens, self.finder)


def codes_under_parts(data: EncodedImages, finder: PartFinder) -> Iterator[Tensor]:
    """float16 [B, G x width] for this rank's training images: the share of each part where a channel fires."""
    packed = (row for batch in data.codes() for row in batch)
    for tokens, _ in data.evaluation_loader("train"):
        for patches in tokens.patches.split(IMAGES_AT_ONCE):
            bits = np.unpackbits(np.stack(list(islice(packed, len(patches)))), axis=2, count=sum(data.code_widths))
            shares = finder.shares(finder(patches.to("cpu", torch.float32)))
            yield (shares @ torch.from_numpy(bits).float()).flatten(1).half()
