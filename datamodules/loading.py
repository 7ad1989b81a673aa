"""Datasets and samplers whose batches do not depend on how many ranks or workers there are."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import BatchSampler, Dataset, Sampler

from conceptlight import distributed
from conceptlight.images import Preprocessing
from datamodules.catalog import Sample

Draw = tuple[int, int]
"""An image's index, and the seed of its augmentation."""


class EvaluationImages(Dataset[tuple[Tensor, int]]):
    def __init__(self, samples: Sequence[Sample], preprocessing: Preprocessing) -> None:
        self.samples = samples
        self.preprocessing = preprocessing

    def __len__(self) -> int:
        return len(self.samples)

    def __getitem__(self, index: int) -> tuple[Tensor, int]:
        sample = self.samples[index]
        return self.preprocessing(sample.picture.open()), sample.label


class AugmentedImages(Dataset[tuple[Tensor, int]]):
    def __init__(self, images: EvaluationImages, augment: Callable[[Tensor], Tensor]) -> None:
        self.images = images
        self.augment = augment

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, draw: Draw) -> tuple[Tensor, int]:
        index, seed = draw
        image, label = self.images[index]
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            return self.augment(image), label


class EpochDraws(Sampler[Draw]):
    """Every image once, in an order that follows from the seed and the epoch. Lightning calls `set_epoch`."""

    def __init__(self, n_images: int, seed: int, epoch: int = 0) -> None:
        self.n_images = n_images
        self.seed = seed
        self.epoch = epoch

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch

    def __len__(self) -> int:
        return self.n_images

    def __iter__(self) -> Iterator[Draw]:
        rng = np.random.default_rng([self.seed, self.epoch])
        return zip(rng.permutation(self.n_images).tolist(), rng.integers(2**32, size=len(self)).tolist(), strict=True)


class SharedBatches(BatchSampler):
    """Forms the same global batches on every rank, and yields this rank's part of each."""

    def __iter__(self) -> Iterator[list[int]]:
        for batch in super().__iter__():
            yield [batch[position] for position in distributed.share(len(batch))]
