"""A dataset as one vector an image, for the stages that train only a linear layer."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from lightning import LightningDataModule
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from conceptlight import distributed
from conceptlight.io import row_file
from conceptlight.io.files import require_disk
from datamodules.base import ImageDataModule
from datamodules.catalog import Catalog, Split
from datamodules.loaders.loading import Draw, EpochDraws

_ROWS_AT_ONCE = 4096


@contextmanager
def tables_on_disk(
    catalog: Catalog, batches: Callable[[Split], Iterator[Tensor]], width: int, folder: Path, prefix: str = ""
) -> Iterator[dict[Split, Tensor]]:
    """Each split's vectors [N, width] on every rank, mapped from files that last as long as the block.

    `batches` gives this rank's share of them.
    """
    paths = {split: folder / f"{prefix}{split}.npy" for split in sorted({sample.split for sample in catalog.samples})}
    needed, remedy = 4 * width * len(catalog.samples), "Free some space, and repeat the command."
    try:
        distributed.on_first_rank(lambda: require_disk(folder, needed, "table of the images' vectors", remedy))
        for split, path in paths.items():
            row_file.write_rows(path, batches(split))
        yield {split: row_file.table_on_each_rank(path) for split, path in paths.items()}
        distributed.wait_for_all()
    finally:
        for path in paths.values() if distributed.rank() == 0 else ():
            with suppress(OSError):
                path.unlink()


@dataclass(frozen=True, eq=False)
class Standardised:
    """A table whose rows are standardised as they are read."""

    table: Tensor
    mean: Tensor
    deviation: Tensor

    def __len__(self) -> int:
        return len(self.table)

    def __getitem__(self, rows: int | Tensor) -> Tensor:
        return (self.table[rows] - self.mean) / self.deviation


@dataclass(frozen=True, eq=False)
class _Rows(Dataset[Any]):
    """It reads a whole batch at once, since a step on vectors is quicker than collating them one by one."""

    table: Tensor | Standardised
    mirrored: Tensor | Standardised | None
    labels: Tensor

    def __len__(self) -> int:
        return len(self.labels)

    def __getitems__(self, draws: list[Draw]) -> tuple[Tensor, Tensor]:
        rows, seeds = torch.from_numpy(np.array(draws)).T
        vectors = self.table.index_select(0, rows) if isinstance(self.table, Tensor) else self.table[rows]
        if self.mirrored is not None:
            vectors[seeds % 2 == 1] = self.mirrored[rows[seeds % 2 == 1]]
        return vectors, self.labels[rows]


class FeatureTables(LightningDataModule):
    """`features` has [N, F] for each split of `images` that is not empty, whole on every rank.

    Args:
        mirrored: Those of the training images' mirror images, to train on as well.
    """

    def __init__(
        self,
        images: ImageDataModule,
        features: Mapping[Split, Tensor | Standardised],
        mirrored: Tensor | Standardised | None = None,
    ) -> None:
        super().__init__()
        self.mirrored = mirrored
        self.catalog = images.catalog
        self.batch_size = images.batch_size
        self.features = features
        self.loss_weights = images.loss_weights

    def train_dataloader(self) -> DataLoader[Any]:
        rows = _Rows(self.features["train"], self.mirrored, torch.tensor(self.catalog.labels("train")))
        draws = EpochDraws(rows, self.batch_size, self.trainer)
        return DataLoader(rows, draws.own_size, sampler=draws, collate_fn=tuple, generator=torch.Generator())

    def evaluation_loader(self, split: Split, device: torch.device | None = None) -> list[tuple[Tensor, Tensor]]:
        """This rank's share of a split, in order."""
        mine = torch.tensor(distributed.share(len(self.features[split])), dtype=torch.long)
        labels = torch.tensor(self.catalog.labels(split))
        return [(self.features[split][rows], labels[rows]) for rows in mine.split(_ROWS_AT_ONCE)]
