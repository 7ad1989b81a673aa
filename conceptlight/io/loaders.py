"""Reading loaders: what a user's batches hold, how ranks share the images so that each counts once, and decoding."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any

import torch
from torch import Tensor
from torch.utils import data

from conceptlight import distributed
from conceptlight.errors import InputError

_OVERSHOOT = 0.25  # Bicubic resizing leaves floats a little outside 0 to 1.
_MOST_THREADS = 8
_OF_THE_WHOLE_DATASET = (data.SequentialSampler, data.RandomSampler, data.DistributedSampler)


def images_and_labels(batch: Any) -> tuple[Any, Tensor]:
    if not isinstance(batch, tuple | list) or len(batch) != 2:
        found = f"{len(batch)} items" if isinstance(batch, tuple | list) else f"a {type(batch).__name__}"
        raise InputError(f"A batch must be (images, labels), and the loader gives {found}. Change its dataset.")
    images, labels = batch
    if not isinstance(labels, Tensor) or labels.ndim != 1 or labels.is_floating_point():
        raise InputError("labels must be an integer tensor [B]. Let the dataset give the index of each image's class.")
    return images, labels.long()


def as_pixels(images: Any, normalization: tuple[Tensor, Tensor] | None = None) -> Tensor:
    """Images on the scale from 0 to 255 that our networks take, from that scale or from floats between 0 and 1.

    Args:
        normalization: The mean and the deviation [3, 1, 1] that the network applies, if the images are normalised
            already. They are undone here, so that its first layer receives what the loader gave.
    """
    if not isinstance(images, Tensor) or images.ndim != 4 or images.shape[1] not in (1, 3):
        found = f"shape {list(images.shape)}" if isinstance(images, Tensor) else f"a {type(images).__name__}"
        raise InputError(f"images must be a tensor [B, 3, height, width], and the loader gives {found}.")
    if not images.is_floating_point():
        if normalization:
            raise InputError("normalized is True, but the images are integers. Leave it out for pixels from 0 to 255.")
        if images.dtype != torch.uint8 and not 0 <= images.min() <= images.max() <= 255:
            raise InputError("Integer images must lie from 0 to 255. Scale deeper ones to floats from 0 to 1.")
        return images
    if normalization:
        mean, std = normalization
        return 255 * (images.to(mean.dtype) * std + mean)
    low, high = torch.stack(images.aminmax()).tolist()
    if not -_OVERSHOOT <= low <= high <= 1 + _OVERSHOOT:
        raise InputError(
            f"Float images must lie from 0 to 1, and these run from {low:.3g} to {high:.3g}. The model normalises "
            "them itself: remove Normalize from the transforms, or give the module normalized=True."
        )
    return 255 * images.float()


def share_of(loader: Iterable[Any]) -> Iterable[Any]:
    """This rank's share of the loader's images. Every rank calls this, with a loader over the same dataset.

    Over all ranks each image comes once and in the dataset's order, even if the loader shuffles, pads or drops some.
    """
    if isinstance(loader, Sequence):
        return [loader[number] for number in distributed.share(len(loader))]
    if not isinstance(loader, data.DataLoader) or isinstance(loader.dataset, data.IterableDataset):
        return islice(loader, distributed.rank(), None, distributed.world_size())
    if loader.batch_sampler is None:  # Its dataset's items are whole batches.
        indices, batch_size = _indices(loader.sampler, loader.dataset), None
    elif loader.batch_size is None:
        batches = list(loader.batch_sampler)
        indices, batch_size = _indices(chain(*batches), loader.dataset), max(map(len, batches), default=1)
    else:
        indices, batch_size = _indices(loader.sampler, loader.dataset), loader.batch_size
    kept = ("num_workers", "collate_fn", "pin_memory", "worker_init_fn", "multiprocessing_context")
    return data.DataLoader(
        loader.dataset,
        batch_size,
        sampler=[indices[position] for position in distributed.share(len(indices))],
        generator=torch.Generator(),  # Or each pass would draw from the one that training uses.
        **{name: getattr(loader, name) for name in kept},
    )


def _indices(sampler: Iterable[Any], dataset: Any) -> Sequence[Any]:
    if isinstance(sampler, data.WeightedRandomSampler):
        return sampler.weights.nonzero()[:, 0].tolist()
    source: Any = getattr(sampler, "data_source", getattr(sampler, "dataset", None))
    if isinstance(sampler, _OF_THE_WHOLE_DATASET) and source is dataset:
        return range(len(dataset))
    return sorted(set(chain(*distributed.gather(list(sampler)))))


@dataclass(frozen=True)
class ReadAhead:
    """The same batches, from a dataset that draws no random numbers.

    If the loader has no processes, threads decode the next batch while the caller works on this one.
    """

    loader: data.DataLoader[Any]

    def __len__(self) -> int:
        return len(self.loader)

    def __iter__(self) -> Iterator[Any]:
        loader = self.loader
        if loader.num_workers or loader.batch_sampler is None:
            yield from loader
            return
        threads, started = ThreadPoolExecutor(min(torch.get_num_threads(), _MOST_THREADS)), deque[list[Future[Any]]]()
        try:
            for rows in chain(loader.batch_sampler, [[]]):
                started.append([threads.submit(loader.dataset.__getitem__, row) for row in rows])
                if len(started) > 1:
                    yield loader.collate_fn([each.result() for each in started.popleft()])
        finally:
            threads.shutdown(cancel_futures=True)


@dataclass(frozen=True)
class Converted:
    """The same batches, with `convert` of their images."""

    batches: Any
    convert: Callable[[Any], Any]

    def __len__(self) -> int:
        return len(self.batches)

    def __iter__(self) -> Iterator[tuple[Any, Tensor]]:
        for images, labels in map(images_and_labels, self.batches):
            if len(labels):
                yield self.convert(images), labels
