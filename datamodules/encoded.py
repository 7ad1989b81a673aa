"""A dataset as a frozen encoder sees it: from the feature cache, or encoded batch by batch."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from lightning import LightningDataModule
from torch import Tensor
from torch.utils.data import DataLoader, default_collate

from conceptlight import distributed
from conceptlight.encoders.base import IMAGES_AT_ONCE, ImageEncoder, Tokens, join_tokens
from conceptlight.encoders.cache import FeatureCache
from conceptlight.files import in_bytes, require_disk
from conceptlight.images import pixel_key
from conceptlight.inference import exactly
from conceptlight.progress import progress_bar
from datamodules.base import ImageDataModule
from datamodules.catalog import Catalog, Sample, Split
from datamodules.loading import Lookup

log = logging.getLogger("conceptlight")

# The coverage guarantee needs calibration to see what prediction will, so only images that train are rounded.
_PRECISION: dict[Split, torch.dtype] = {
    "train": torch.float16,
    "validation": torch.float16,
    "calibration": torch.float32,
    "test": torch.float32,
    "shifted": torch.float32,
}


class EncodedImages(LightningDataModule):
    """Batches of `Tokens` and labels. With no `cache_dir`, training images are augmented and encoded at every step.

    Args:
        min_steps: An epoch passes over the training images as often as it takes to have this many steps.
    """

    def __init__(
        self,
        images: ImageDataModule,
        encoder: ImageEncoder,
        cache_dir: Path | None,
        device: torch.device,
        min_steps: int = 1,
        progress: bool = False,
    ) -> None:
        super().__init__()
        self.images = images
        self.encoder = encoder
        self.device = device
        self.min_steps = min_steps
        self.progress = progress and distributed.rank() == 0
        dtypes = set(_PRECISION.values()) if cache_dir else set()
        self._caches = {dtype: FeatureCache(cache_dir, encoder, dtype) for dtype in dtypes if cache_dir}
        self._keys: dict[Split, list[bytes]] = {}

    @property
    def catalog(self) -> Catalog:
        return self.images.catalog

    def fill_cache(self) -> None:
        """Encode what the cache lacks, with each rank taking its share. Every rank calls this before all else."""
        if self._keys or not self._caches:
            return
        # Decoding every image is what it costs never to serve one that has changed.
        self._keys = {split: self.images.pixel_keys(split, self.device, self.progress) for split in _PRECISION}
        missing = distributed.on_first_rank(self._missing)
        for dtype, places in missing.items():
            mine = [places[index] for index in distributed.share(len(places))]
            by_split = {split: self.catalog.of(split) for split in _PRECISION}
            self._encode_into(self._caches[dtype], [by_split[split][index] for split, index in mine])
        distributed.wait_for_all()
        for split, keys in self._keys.items():
            cache = self._caches[_PRECISION[split]]
            cache.refresh()
            # Nodes with a disk each have only their own share so far.
            lacking = [sample for sample, key in zip(self.catalog.of(split), keys, strict=True) if key not in cache]
            self._encode_into(cache, lacking)
            cache.refresh()
        self.encoder.cpu()

    def train_dataloader(self) -> DataLoader[Any]:
        cached = self._cached("train") if self._caches else None
        return self.images.shuffled_loader(cached, self.trainer, self.min_steps)

    def on_after_batch_transfer(self, batch: Any, dataloader_idx: int) -> Any:
        if self._caches:
            return batch
        assert self.trainer is not None
        with self.trainer.precision_plugin.forward_context():
            return self.encoder.to(self.device)(batch[0]), batch[1]

    def evaluation_loader(self, split: Split) -> "DataLoader[Any] | _Encoding":
        """This rank's share of a split, in order, with no augmentation and no padding."""
        if not self._caches:
            return _Encoding(self.images.evaluation_loader(split, self.device), self)
        return self.images.loader_of_share(self._cached(split), self.device)

    def tokens_of(self, split: Split, indices: Sequence[int]) -> Tokens:
        """Of a few images, on the CPU."""
        if self._caches:
            cached = self._cached(split)
            return default_collate([cached[index][0] for index in indices]).to(torch.float32)
        samples = self.catalog.of(split)
        return self.encode(torch.stack([self.images.preprocessing(samples[i].picture.open()) for i in indices])).to(
            "cpu"
        )

    def encode(self, images: Tensor) -> Tokens:
        with exactly(self.device):
            return self.encoder.to(self.device)(images.to(self.device, non_blocking=True))

    def _cached(self, split: Split) -> Lookup:
        return Lookup(self._caches[_PRECISION[split]], self._keys[split], self.catalog.labels(split))

    def _missing(self) -> dict[torch.dtype, list[tuple[Split, int]]]:
        missing: dict[torch.dtype, dict[bytes, tuple[Split, int]]] = {dtype: {} for dtype in _PRECISION.values()}
        for cache in self._caches.values():
            cache.refresh()
        for split, keys in self._keys.items():
            dtype = _PRECISION[split]
            missing[dtype] |= {key: (split, i) for i, key in enumerate(keys) if key not in self._caches[dtype]}
        n_missing, n_images = sum(map(len, missing.values())), sum(map(len, self._keys.values()))
        folder = self._caches[torch.float16].folder.parent
        if not n_missing:
            log.info("  all %s images are in the cache, %s", f"{n_images:,}", folder)
        else:
            needed = sum(len(places) * self._caches[dtype].bytes_per_image for dtype, places in missing.items())
            remedy = "Name another folder as encode.cache_dir, or pass --encode.cache false."
            require_disk(folder, needed, "feature cache", remedy)
            log.info(
                "  encoding %s of %s images takes %s in %s", f"{n_missing:,}", f"{n_images:,}", in_bytes(needed), folder
            )
        return {dtype: list(places.values()) for dtype, places in missing.items()}

    def _encode_into(self, cache: FeatureCache, samples: Sequence[Sample]) -> None:
        keys, batches = list[bytes](), list[Tokens]()
        with progress_bar("encoding", total=len(samples), show=self.progress and bool(samples), unit="image") as bar:
            for images, _ in self.images.loader(self.images.resized(samples), self.device, IMAGES_AT_ONCE):
                keys += map(pixel_key, images)
                batches.append(self._encode_in_full_batches(images))
                bar.update(len(images))
                if len(keys) >= cache.images_per_shard:
                    cache.add(keys, join_tokens(batches))
                    keys, batches = [], []
        if keys:
            cache.add(keys, join_tokens(batches))

    def _encode_in_full_batches(self, images: Tensor) -> Tokens:
        """A kernel's rounding can follow the batch's size, and an entry should not depend on what else was missing."""
        filler = images.new_zeros(-len(images) % IMAGES_AT_ONCE, *images.shape[1:])
        return Tokens(*(field[: len(images)].cpu() for field in self.encode(torch.cat([images, filler]))))


@dataclass(frozen=True)
class _Encoding:
    loader: DataLoader[Any]
    data: EncodedImages

    def __len__(self) -> int:
        return len(self.loader)

    def __iter__(self) -> Iterator[tuple[Tokens, Tensor]]:
        return ((self.data.encode(images), labels) for images, labels in self.loader)
