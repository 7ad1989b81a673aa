"""Datasets and samplers whose batches do not depend on how many ranks or workers there are."""

import gc
import math
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset, DistributedSampler, get_worker_info

from conceptlight import distributed
from conceptlight.io.images import Preprocessing
from datamodules.catalog import ImageFile, Sample

_BYTES_KEPT = 256 << 20
_PIXELS_ON_A_GPU, _MOST_IMAGES_ON_A_GPU = 64 * 224 * 224, 256

Draw = tuple[int, int]
"""An image's index, and the seed of its augmentation."""


class _PackedFiles:
    """A list in a few tensors, which loader workers share. Reading a Python object writes its reference count, so
    a forked worker would come to hold a copy of a list of them, and a spawned one is sent a copy.
    """

    def __init__(self, files: Sequence[ImageFile]) -> None:
        names = [os.fsencode(file.location) for file in files]
        self._text = torch.frombuffer(bytearray().join(names), dtype=torch.uint8).clone()
        self._starts = torch.from_numpy(np.cumsum([0, *map(len, names)]))
        self._ranges = files[0].ranges  # A dataset has one scale.
        no_box, is_cropped = (math.nan,) * 4, any(file.box for file in files)
        self._boxes = torch.tensor([file.box or no_box for file in files], dtype=torch.float64) if is_cropped else None

    def __getitem__(self, index: int) -> ImageFile:
        name = self._text[self._starts[index] : self._starts[index + 1]].numpy().tobytes()
        if self._boxes is None or self._boxes[index, 0].isnan():
            return ImageFile(os.fsdecode(name), None, self._ranges)
        left, top, right, bottom = self._boxes[index].tolist()
        return ImageFile(os.fsdecode(name), (left, top, right, bottom), self._ranges)


def leave_inherited_objects_alone(worker: int) -> None:
    """The garbage collector too writes to each object that it visits."""
    gc.freeze()


class EvaluationImages(Dataset[tuple[Tensor, int]]):
    def __init__(self, samples: Sequence[Sample], preprocessing: Preprocessing) -> None:
        pictures = [sample.picture for sample in samples]
        files = [picture for picture in pictures if isinstance(picture, ImageFile)]
        self.pictures = _PackedFiles(files) if files and len(files) == len(pictures) else pictures
        self.labels = torch.tensor([sample.label for sample in samples])
        self.preprocessing = preprocessing

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, index: int) -> tuple[Tensor, int]:
        return self.preprocessing(self.pictures[index].open()), int(self.labels[index])


class AugmentedImages(Dataset[tuple[Tensor, int]]):
    """Without workers, decoding takes its time from training, so as many resized images as fit are kept."""

    def __init__(self, images: EvaluationImages, augment: Callable[[Tensor], Tensor]) -> None:
        self.images = images
        self.augment = augment
        self._kept: dict[int, tuple[Tensor, int]] = {}

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, draw: int | Draw) -> tuple[Tensor, int]:
        if isinstance(draw, int):  # From a pass that evaluates on a training loader.
            return self.images[draw]
        index, seed = draw
        image, label = self._kept.get(index) or self.images[index]
        if get_worker_info() is None and len(self._kept) * image.numel() < _BYTES_KEPT:
            self._kept[index] = image, label
        return _seeded(self.augment, image, seed), label


@dataclass(frozen=True, eq=False)
class AugmentedOnce(Dataset[tuple[Tensor, int]]):
    """One fixed augmentation of each image, whichever rank or worker asks for it."""

    images: EvaluationImages
    augment: Callable[[Tensor], Tensor]
    seed: int

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, index: int) -> tuple[Tensor, int]:
        image, label = self.images[index]
        return _seeded(self.augment, image, int(np.random.default_rng([self.seed, index]).integers(2**32))), label


def _seeded(augment: Callable[[Tensor], Tensor], image: Tensor, seed: int) -> Tensor:
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        return augment(image)


@dataclass(frozen=True, eq=False)
class WithExtras(Dataset[tuple[Any, ...]]):
    """Each of the `rows`, and after it its row of `extras`."""

    rows: Any
    extras: Tensor

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, draw: int | Draw) -> tuple[Any, ...]:
        return *self.rows[draw], self.extras[draw if isinstance(draw, int) else draw[0]]


@dataclass(frozen=True)
class Lookup(Dataset[tuple[Any, int]]):
    """What was computed from each image before, found in `table` under the image's key.

    Args:
        other_view: Answers half of the draws in training. No other augmentation is possible.
    """

    table: Any
    keys: Sequence[Any]
    labels: Sequence[int]
    other_view: "Lookup | None" = None

    def __len__(self) -> int:
        return len(self.keys)

    def __getitem__(self, draw: int | Draw) -> tuple[Any, int]:
        index, seed = (draw, 0) if isinstance(draw, int) else draw
        if self.other_view is not None and seed % 2:
            return self.other_view[index]
        return self.table[self.keys[index]], self.labels[index]


class EpochDraws(DistributedSampler[Draw]):
    """Forms the same global batches on every rank, and yields this rank's part of each, which has `own_size` images.

    Every image comes once a pass, in an order that follows from the seed and the epoch, and there are as many passes
    as `min_steps` takes. The base class keeps Lightning from putting a sampler of its own in this one's place.
    """

    def __init__(self, images: Any, batch_size: int, trainer: Any) -> None:
        super().__init__(images, distributed.world_size(), distributed.rank(), seed=run_seed())
        self.set_epoch(trainer.current_epoch if trainer else 0)
        min_steps = getattr(trainer.lightning_module, "min_steps", 1) if trainer else 1
        self.n_images = len(images)
        self.global_batch_size = min(training_batch_size(batch_size, trainer), self.n_images)
        self.passes = math.ceil(min_steps * self.global_batch_size / self.n_images)
        self._own = distributed.share(self.global_batch_size)
        self.own_size = len(self._own)

    def __len__(self) -> int:
        # A small last batch would upset batch norm, and could leave a rank empty. Other images fall in it each epoch.
        return self.n_images * self.passes // self.global_batch_size * self.own_size

    def __iter__(self) -> Iterator[Draw]:
        rng = np.random.default_rng([self.seed, self.epoch])
        order = np.concatenate([rng.permutation(self.n_images) for _ in range(self.passes)])
        draws = zip(order.tolist(), rng.integers(2**32, size=len(order)).tolist(), strict=True)
        return islice((draw for n, draw in enumerate(draws) if n % self.global_batch_size in self._own), len(self))


def training_batch_size(batch_size: int, trainer: Any) -> int:
    """A datamodule's `batch_size`, unless the module that trains has one of its own."""
    return (getattr(trainer.lightning_module, "stage_batch_size", None) if trainer else None) or batch_size


def usual_eval_batch_size(batch_size: int, size: tuple[int, int], device: torch.device) -> int:
    """For one device's passes without gradients, over images of this height and width. `batch_size` is training's."""
    if device.type != "cuda":  # A larger batch would only take more of the host's memory.
        return batch_size
    fitting = min(_PIXELS_ON_A_GPU // math.prod(size), _MOST_IMAGES_ON_A_GPU)
    return max(fitting, batch_size // distributed.world_size(), 1)


def run_seed() -> int:
    """What `seed_everything` was last given. Lightning's own samplers read it the same way."""
    return int(os.environ.get("PL_GLOBAL_SEED", 0))
