"""A dataset as a frozen encoder sees it: from the feature cache, or encoded batch by batch."""

import logging
import math
from collections.abc import Iterator, Sequence
from contextlib import closing, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from lightning import LightningDataModule
from torch import Tensor
from torch.utils.data import DataLoader, default_collate

from conceptlight import distributed
from conceptlight.arrays import sent_to
from conceptlight.encoders.approximate import Precision, computing_in
from conceptlight.encoders.base import IMAGES_AT_ONCE, ImageEncoder, Tokens, join_tokens
from conceptlight.encoders.cache import CachedCodes, FeatureCache
from conceptlight.encoders.streams import images_at_once, in_streams
from conceptlight.inference import exactly
from conceptlight.io.files import in_bytes, require_disk
from conceptlight.io.images import pixel_key
from conceptlight.io.loaders import ReadAhead
from conceptlight.models.codes import recording_codes, recording_patch_codes
from conceptlight.progress import progress_bar
from datamodules.base import ImageDataModule
from datamodules.catalog import Catalog, Sample, Split
from datamodules.loaders.loading import Lookup

log = logging.getLogger("conceptlight")

_SPLITS: tuple[Split, ...] = ("train", "validation", "calibration", "test", "shifted")


class _Kind(NamedTuple):
    """Of an entry in the cache."""

    dtype: torch.dtype
    has_codes: bool
    precision: Precision = "fp32"


class _View(NamedTuple):
    split: Split
    is_mirrored: bool = False


class EncodedImages(LightningDataModule):
    """Batches of `Tokens` and labels. With no `cache_dir`, training images are augmented and encoded at every step.

    Args:
        code_widths: The blocks of the encoder's activation codes, if `codes` is going to be asked for.
        mirror: Cache the training images' mirror images too, and train on either.
        by_patch: Keep each patch's own codes, as bits, in place of the image's.
        precision: In which images that train are encoded for the cache. Held-out images always get fp32.
        insists: Keep to `precision` also where exact tokens are in the cache, or would serve another seed.

    Attributes:
        extras: If set, a row for each training image, which becomes the third item of a training batch.
    """

    def __init__(
        self,
        images: ImageDataModule,
        encoder: ImageEncoder,
        cache_dir: Path | None,
        device: torch.device,
        progress: bool = False,
        code_widths: Sequence[int] = (),
        mirror: bool = False,
        by_patch: bool = False,
        precision: Precision = "fp32",
        insists: bool = False,
    ) -> None:
        super().__init__()
        self.images = images
        self.loss_weights = images.loss_weights
        self.encoder = encoder
        self.device = device
        self.progress = progress and distributed.rank() == 0
        self.code_widths = code_widths
        self.mirror = mirror
        self.by_patch = by_patch
        self.extras: Tensor | None = None
        self._n_patches, width = math.prod(encoder.blueprint.grid), sum(code_widths)
        codes = CachedCodes("codes", 2 * width)
        if by_patch:
            codes = CachedCodes("patch_codes", self._n_patches * math.ceil(width / 8))
        self._kinds = self._what_to_cache(precision, insists) if cache_dir else {}
        self._caches = {
            kind: FeatureCache(
                cache_dir, encoder, kind.dtype, codes if kind.has_codes else None, kind.precision, not insists
            )
            for kind in dict.fromkeys(self._kinds.values())
            if cache_dir
        }
        self._keys: dict[_View, list[bytes]] = {}

    @property
    def catalog(self) -> Catalog:
        return self.images.catalog

    def _what_to_cache(self, precision: Precision, insists: bool) -> dict[_View, _Kind]:
        """The coverage guarantee needs calibration to see what prediction will, so only images that train are rounded.

        Where the seed decides which those are, each image is kept fit for either part, and no seed encodes it again.
        """
        kinds, is_fixed = {}, self.catalog.has_own_splits or (insists and precision != "fp32")
        for split in _SPLITS:
            may_train = split in ("train", "validation") or not is_fixed
            has_codes = may_train and bool(self.code_widths)
            rounded, exact = _Kind(torch.float16, has_codes, precision), _Kind(torch.float32, has_codes)
            kinds[_View(split)] = rounded if may_train and is_fixed else exact
            if may_train and self.mirror:
                kinds[_View(split, is_mirrored=True)] = rounded._replace(has_codes=False)
        return kinds

    def fill_cache(self) -> None:
        """Encode what the cache lacks, with each rank taking its share. Every rank calls this before all else."""
        if self._keys or not self._caches:
            return
        # Decoding every image is what it costs never to serve one that has changed.
        for view in self._kinds:
            keys = self.images.pixel_keys(view.split, self.device, self.progress)
            self._keys[view] = [*map(_key_of_mirror_image, keys)] if view.is_mirrored else keys
        missing = distributed.on_first_rank(self._missing)
        self._encode([missing[index] for index in distributed.share(len(missing))])
        distributed.wait_for_all()
        self._encode(self._lacking())  # Nodes with a disk each have only their own share so far.
        self._refresh()
        self.encoder.cpu()

    def train_dataloader(self) -> DataLoader[Any]:
        return self.images.shuffled_loader(self._cached("train") if self._caches else None, self.trainer, self.extras)

    def on_after_batch_transfer(self, batch: Any, dataloader_idx: int) -> Any:
        if self._caches:
            return batch
        assert self.trainer is not None
        with self.trainer.precision_plugin.forward_context():
            return self.encoder.to(self.device)(batch[0]), *batch[1:]

    def evaluation_loader(self, split: Split, device: torch.device | None = None) -> "DataLoader[Any] | _Encoding":
        """This rank's share of a split, in order, with no augmentation and no padding."""
        if not self._caches:
            return _Encoding(self.images.evaluation_loader(split, device or self.device), self)
        return self.images.loader_of_share(self._cached(split), device or self.device)

    def mirrored_loader(self) -> "DataLoader[Any] | _Encoding":
        """As `evaluation_loader`, for the training images' mirror images."""
        if not self._caches:
            return _Encoding(self.images.evaluation_loader("train", self.device), self, is_mirrored=True)
        return self.images.loader_of_share(self._cached("train").other_view, self.device)

    def codes(self) -> Iterator[Tensor]:
        """The encoder's activation codes [B, sum(code_widths)] for this rank's share of the training images.

        With `by_patch` they are uint8 [B, P, bytes], as `numpy.packbits` packs them.
        """
        if not self._caches:
            for images, _ in self.images.evaluation_loader("train", self.device):
                for some in images.split(IMAGES_AT_ONCE):
                    yield self._tokens_and_codes(self.encoder.to(self.device), some, True, "fp32", IMAGES_AT_ONCE)[1]
            return
        cache, keys = self._caches[self._kinds[_View("train")]], self._keys[_View("train")]
        yield from (cache.codes(keys[index])[None] for index in distributed.share(len(keys)))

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
            return self.encoder.to(self.device)(sent_to(self.device, images))

    def _cached(self, split: Split) -> Lookup:
        def of(view: _View) -> Lookup:
            return Lookup(self._caches[self._kinds[view]], self._keys[view], self.catalog.labels(split))

        plain = of(_View(split))
        return replace(plain, other_view=of(_View(split, True))) if self.mirror and split == "train" else plain

    def _refresh(self) -> None:
        for cache in self._caches.values():
            cache.refresh()

    def _lacking(self) -> list[tuple[_View, int]]:
        """One place for each entry that the cache lacks."""
        self._refresh()
        places: dict[tuple[_Kind, bytes], tuple[_View, int]] = {}
        for view, kind in self._kinds.items():
            cache = self._caches[kind]
            places |= {(kind, key): (view, i) for i, key in enumerate(self._keys[view]) if key not in cache}
        return list(places.values())

    def _missing(self) -> list[tuple[_View, int]]:
        missing, n_images = self._lacking(), sum(map(len, self._keys.values()))
        folder, what = next(iter(self._caches.values())).folder.parent, "images" + " and mirror images" * self.mirror
        if not missing:
            log.info("  all %s %s are in the cache, %s", f"{n_images:,}", what, folder)
        else:
            needed = sum(self._caches[self._kinds[view]].bytes_per_image for view, _ in missing)
            remedy = "Name another folder as encode.cache_dir, or pass --encode.cache false."
            require_disk(folder, needed, "feature cache", remedy)
            counts = f"{len(missing):,} of {n_images:,}"
            log.info("  encoding %s %s takes %s in %s", counts, what, in_bytes(needed), folder)
            for precision in {self._kinds[view].precision for view, _ in missing} - {"fp32"}:
                log.info("  training images are encoded in %s, and held-out images in fp32", precision)
        return missing

    def _encode(self, places: Sequence[tuple[_View, int]]) -> None:
        by_split = {split: self.catalog.of(split) for split in _SPLITS}
        groups: dict[tuple[_Kind, bool], list[Sample]] = {}
        for view, index in places:
            groups.setdefault((self._kinds[view], view.is_mirrored), []).append(by_split[view.split][index])
        with progress_bar("encoding", total=len(places), show=self.progress and bool(places), unit="image") as bar:
            for (kind, is_mirrored), samples in groups.items():
                self._encode_into(self._caches[kind], samples, is_mirrored, bar)

    def _encode_into(self, cache: FeatureCache, samples: Sequence[Sample], mirrored: bool, bar: Any) -> None:
        size = images_at_once(self.encoder, self.device)

        def entries(encoder: ImageEncoder, batch: Sequence[Tensor]) -> tuple[list[bytes], Tokens, Tensor]:
            images, _ = batch
            own = [_key_of_mirror_image(key) if mirrored else key for key in map(pixel_key, images)]
            shown = images.flip(3) if mirrored else images
            found = self._tokens_and_codes(encoder, shown, cache.has_codes, cache.precision, size)
            return own, cache.rounded(found[0]), found[1]

        keys, tokens, codes = list[bytes](), list[Tokens](), list[Tensor]()
        loader = ReadAhead(self.images.loader(self.images.resized(samples), self.device, size))
        with closing(in_streams(entries, loader, self.encoder, self.device, cache.precision)) as batches:
            for number, found in enumerate(batches, start=1):
                keys += found[0]
                tokens.append(found[1])
                codes.append(found[2])
                bar.update(len(found[0]))
                if len(keys) >= cache.images_per_shard or number == len(loader):
                    cache.add(keys, join_tokens(tokens), torch.cat(codes) if cache.has_codes else None)
                    keys, tokens, codes = [], [], []

    def _tokens_and_codes(
        self, encoder: ImageEncoder, images: Tensor, with_codes: bool, precision: Precision, size: int
    ) -> tuple[Tokens, Tensor]:
        """A kernel's rounding can follow the batch's size, and an entry should not depend on what else was missing."""
        filler = images.new_zeros(size - len(images), *images.shape[1:])
        recording = recording_patch_codes(encoder, self._n_patches) if self.by_patch else recording_codes(encoder)
        with computing_in(precision, self.device), recording if with_codes else nullcontext([torch.empty(0)]) as blocks:
            tokens = encoder(sent_to(self.device, torch.cat([images, filler])))
        codes = torch.cat(blocks, dim=-1)[: len(images)].cpu()
        if with_codes and self.by_patch:
            codes = torch.from_numpy(np.packbits(codes.numpy(), axis=2))
        return Tokens(*(field[: len(images)].cpu() for field in tokens)), codes


def _key_of_mirror_image(key: bytes) -> bytes:
    """It follows from the image's own, so that no file is read twice."""
    return key[::-1]


@dataclass(frozen=True)
class _Encoding:
    loader: DataLoader[Any]
    data: EncodedImages
    is_mirrored: bool = False

    def __len__(self) -> int:
        return len(self.loader)

    def __iter__(self) -> Iterator[tuple[Tokens, Tensor]]:
        for images, labels in self.loader:
            yield self.data.encode(images.flip(3) if self.is_mirrored else images), labels
