"""A dataset as one vector an image, in memory, for the stages that train only a linear layer."""

from collections.abc import Mapping
from typing import Any

import torch
from lightning import LightningDataModule
from torch import Tensor
from torch.utils.data import DataLoader

from conceptlight import distributed
from datamodules.base import ImageDataModule
from datamodules.catalog import Split
from datamodules.loading import Lookup, shared_batches

_ROWS_AT_ONCE = 4096


class FeatureTables(LightningDataModule):
    """`features` has [N, F] for each split of `images` that is not empty, whole on every rank."""

    def __init__(self, images: ImageDataModule, features: Mapping[Split, Tensor], min_steps: int) -> None:
        super().__init__()
        self.catalog = images.catalog
        self.batch_size = images.batch_size
        self.features = features
        self.min_steps = min_steps

    def train_dataloader(self) -> DataLoader[Any]:
        rows = Lookup(self.features["train"], range(len(self.features["train"])), self.catalog.labels("train"))
        epoch = self.trainer.current_epoch if self.trainer else 0
        batches = shared_batches(len(rows), self.batch_size, self.min_steps, epoch)
        return DataLoader(rows, batch_sampler=batches, generator=torch.Generator())

    def evaluation_loader(self, split: Split) -> list[tuple[Tensor, Tensor]]:
        """This rank's share of a split, in order."""
        mine = torch.tensor(distributed.share(len(self.features[split])), dtype=torch.long)
        labels = torch.tensor(self.catalog.labels(split))
        return [(self.features[split][rows], labels[rows]) for rows in mine.split(_ROWS_AT_ONCE)]
