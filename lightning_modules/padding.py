"""Lightning's distributed sampler repeats images until all ranks have as many. Those repeats must not count."""

from collections import Counter
from typing import Any

from lightning.fabric.utilities.distributed import DistributedSamplerWrapper
from torch import Tensor
from torch.utils.data import DistributedSampler

from conceptlight.encoders.base import Tokens


class Padding:
    """Follows one pass over a Trainer's loaders."""

    def __init__(self) -> None:
        self._seen = Counter[int]()

    def n_real(self, loaders: Any, number: int, n_images: int) -> int:
        """How many of the next batch's `n_images` are no repeats. They come first."""
        flat = list(loaders.values()) if isinstance(loaders, dict) else loaders
        loader = flat[number] if isinstance(flat, list | tuple) else flat
        sampler: Any = getattr(getattr(loader, "batch_sampler", None), "sampler", None)
        if type(sampler) not in (DistributedSampler, DistributedSamplerWrapper):
            return n_images
        left = len(range(sampler.rank, len(sampler.dataset), sampler.num_replicas)) - self._seen[number]
        self._seen[number] += n_images
        return min(max(left, 0), n_images)


def first(n: int, images: Tensor | Tokens) -> Tensor | Tokens:
    return Tokens(*(field[:n] for field in images)) if isinstance(images, Tokens) else images[:n]
