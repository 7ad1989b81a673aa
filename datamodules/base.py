"""What all datasets share: class subsets, splits, preprocessing and loaders."""

import copy
import logging
import math
import multiprocessing
import os
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
import torch
from lightning import LightningDataModule, Trainer
from lightning.pytorch.utilities import suggested_max_num_workers
from torch.utils.data import DataLoader

from conceptlight import distributed
from conceptlight.arrays import Array
from conceptlight.copies.sets import CopySets, sets_of
from conceptlight.errors import InputError, did_you_mean, require_at_least, require_share, some_of
from conceptlight.io.images import Preprocessing, pixel_key
from conceptlight.io.loaders import ReadAhead
from conceptlight.io.pixel_ranges import WHOLE_RANGES, PixelRanges
from conceptlight.io.text import tidy_name
from conceptlight.progress import progress_bar
from conceptlight.settings import harmless
from datamodules.catalog import Catalog, Sample, Split, file_of, name_of, on_scale
from datamodules.checks import depths, problems
from datamodules.checks.scan_cache import remembered
from datamodules.class_weights import weights_of_classes
from datamodules.dealing import Dealer, originals_in
from datamodules.listing import Listing, digests_of, without_unreadable
from datamodules.loaders.augmentation import Augmentation
from datamodules.loaders.loading import (
    AugmentedImages,
    AugmentedOnce,
    EpochDraws,
    EvaluationImages,
    WithExtras,
    leave_inherited_objects_alone,
    run_seed,
    training_batch_size,
    usual_eval_batch_size,
)
from datamodules.proportions import USUAL_PATCH, size_for, usual_ratio
from datamodules.stored_split import StoredSplit
from datamodules.synthetic.shortcut import with_shortcut

log = logging.getLogger("conceptlight")

_MOST_WORKERS = 8
_LEAST_DECODED_SIDE = 1024


@dataclass(kw_only=True, eq=False)
class ImageDataModule(LightningDataModule, ABC):
    """Labelled images in a training, a calibration, a test and perhaps a validation split.

    Args:
        classes: The names of the classes to use, or how many of the first. By default, all that have images.
        class_step: Use every n-th class: 2 takes the 1st, 3rd, 5th and so on. It acts before a count of classes.
        image_size: One side, or a height and a width. The whole image is resized to it. "auto" has about the area of
            168 x 168 pixels, in the training images' usual proportions.
        batch_size: Images a step, over all devices together.
        eval_batch_size: Images at a time on each device, in passes that do not train. By default it follows the device.
        augmentation: Random changes to training images.
        validation_share: Take this share of each class's training images to choose the best epoch on.
        calibration_share: The random share of the held-out images that calibrates. The rest are the test images.
            "auto" takes as many as the run's alphas and the check for unfamiliar images need.
        calibration_per_class: Calibrate on this many images a class instead, as the paper does. For balanced data.
        copies: "exact" counts only files with the same bytes as copies. By default, altered ones count too.
        pixel_range: The values of black and white in files of over 8 bits. By default, what the training images use.
        class_weights: In the losses. "balanced" gives each class the same total; a map names weights other than 1.
        skip_unreadable: Leave out images that are damaged, missing or too large, instead of stopping.
        shortcut: Put each object on a plain colour that is mostly its class's, and test also with colours that mislead.
        num_workers: Loader processes for each device. By default it follows the hardware.
        seed: Decides the splits. By default it is seed_everything.
    """

    _has_official_splits = False  # If so, copies are reported and stay, so that results compare with published ones.
    _may_hold_copies = True

    classes: int | list[str | int] | None = None
    class_step: int = 1
    image_size: int | tuple[int, int] | Literal["auto"] = 128
    batch_size: int = 32
    eval_batch_size: int | None = harmless(None)
    augmentation: Augmentation = field(default_factory=Augmentation)
    validation_share: float = 0.0
    calibration_share: float | Literal["auto"] = 0.33
    calibration_per_class: int | None = None
    copies: Literal["exact"] | None = None
    pixel_range: tuple[float, float] | None = None
    class_weights: Literal["balanced"] | dict[str, float] | None = None
    skip_unreadable: bool = False
    shortcut: bool = False
    num_workers: int | None = harmless(None)
    seed: int | None = None

    def __post_init__(self) -> None:
        super().__init__()
        self._key = "data"  # Where this dataset's settings stand in the config, for messages.
        self._catalog: Catalog | None = None
        self._split: StoredSplit | None = None
        self._is_of_format_1 = False
        self.known_classes: Collection[str] = ()  # Those of a model that the images are for. They settle a doubt.
        self.wanted_alpha = 0.1  # That of the run.
        self._interpolation = "bilinear"
        self._pixel_keys: dict[Split, list[bytes]] = {}
        if self.image_size != "auto":
            require_at_least(8, {"data.image_size": min(self.height_and_width)})
        require_at_least(2, {"data.batch_size": self.batch_size})
        require_at_least(1, {"data.eval_batch_size": self.eval_batch_size})
        require_at_least(0, {"data.num_workers": self.num_workers, "data.seed": self.seed})
        if self.pixel_range is not None and not -math.inf < self.pixel_range[0] < self.pixel_range[1] < math.inf:
            raise InputError(f"data.pixel_range must be [black, white], such as [0, 4095], not {[*self.pixel_range]}.")
        require_share({"data.validation_share": self.validation_share}, allow_zero=True)
        if self.calibration_per_class is not None and self.calibration_per_class < 1:
            raise InputError("data.calibration_per_class leaves no images to calibrate on. Set it to 1 or more.")
        if self.calibration_share == "auto":
            return
        require_share({"data.calibration_share": self.calibration_share})
        if self.calibration_per_class is not None and self.calibration_share != ImageDataModule.calibration_share:
            raise InputError(
                "data.calibration_share has no effect beside data.calibration_per_class. Set that to null."
            )

    @abstractmethod
    def _read(self, seed: int) -> Catalog:
        """List the dataset, with every image marked "train", "validation" or "held_out"."""

    def _check_root(self) -> None:
        """Refuse a dataset that is not where the user said. This is quick."""

    def download(self) -> None:
        """Fetch the dataset, under a lock, if it can be fetched and is not here."""

    def prepare_data(self) -> None:
        self.download()
        self._check_root()

    def setup(self, stage: str | None = None) -> None:
        """List and split the images. Later calls change nothing, so every stage sees the same splits."""
        if self._catalog is None:
            self.adopt(self.new_split())
        # An error in a loader's hook would leave Lightning's patches on DataLoader, and break the next Trainer.
        if stage == "validate" and not self.catalog.of("validation"):
            raise InputError("There are no validation images. Give the datamodule a validation_share.")
        batch_size = training_batch_size(self.batch_size, self.trainer)
        if stage == "fit" and (size := min(batch_size, len(self.catalog.of("train")))) < distributed.world_size():
            raise InputError(f"A batch of {size} cannot serve {distributed.world_size()} devices. Raise batch_size.")

    def adopt(self, split: StoredSplit) -> None:
        """Serve the images in a split that `fits` the listing, such as a run's own."""
        catalog, found = self.survey(split)
        if catalog.reading:
            log.info("%s", catalog.reading)
        problems.stop_or_warn(found)
        self.use(catalog, split)

    @contextmanager
    def provisionally(self) -> Iterator[None]:
        """Within it, `catalog` is a split for which no file was read. That is enough to check settings against."""
        self._catalog = self._dealer.dealt(self.listing.catalog)
        try:
            problems.stop_or_warn(
                problems.of_the_list(self._catalog, self.calibration_share, self.calibration_per_class)
            )
            yield
        finally:
            self._catalog = None

    def use(self, catalog: Catalog, split: StoredSplit) -> None:
        self._catalog, self._split, self._pixel_keys = catalog, split, {}

    @cached_property
    def listing(self) -> Listing:
        """The images of the chosen classes, before anything is dealt."""
        self._check_root()
        self._has_dropped_unreadable = False
        catalog = self._chosen_classes(self._read(self._dealer.seed))
        return Listing.of(catalog if self._has_dropped_unreadable else self._readable(catalog))

    def read_for(self, ranges: PixelRanges) -> None:
        """List the images as the run with these ranges did. One of format 1 had other rules."""
        if self._is_of_format_1 != (ranges == WHOLE_RANGES):
            self._is_of_format_1 = not self._is_of_format_1
            for name in ("listing", "copy_sets", "_usual_ratio"):
                vars(self).pop(name, None)

    def new_split(self) -> StoredSplit:
        listing = self.listing
        if listing.catalog.doubts:
            raise InputError(listing.catalog.doubts[0])
        for note in listing.catalog.notes:
            log.info("%s", note)
        sets = self.copy_sets.sets
        if n_alike := int(self.copy_sets.are_lookalikes.sum()):
            log.info("%s images look alike, as under a fixed camera, and are not taken for copies.", f"{n_alike:,}")
        is_official = self._has_official_splits and not np.any(listing.catalog.drawn_shares)
        split = self._dealer.as_listed(listing, sets) if is_official else self._dealer.without_leaks(listing, sets)
        sides = [] if isinstance(self.image_size, str) else self.height_and_width
        least_side = max([_LEAST_DECODED_SIDE, *(2 * side for side in sides)])
        ranges = replace(depths.ranges_for(listing, split, self.pixel_range), least_side=least_side)
        return self.with_identities(replace(split, ranges=ranges))

    def with_identities(self, split: StoredSplit) -> StoredSplit:
        """For one that `fits` the listing: with what a refit knows its images by."""
        rows, samples = split.rows_in(self.listing), self.listing.catalog.samples
        paths = digests_of(map(self.path_of, samples))
        classes = digests_of(self.listing.catalog.class_names)[[each.label for each in samples]]
        contents = self.listing.scan.contents[:, 0].astype("<i8")
        return replace(split, contents=contents[rows], paths=paths[rows], classes=classes[rows])

    @cached_property
    def folder(self) -> Path:
        """Where the images' paths start."""
        if root := getattr(self, "root", None):
            return Path(root).expanduser()
        folders = {file.path.absolute().parent for file in self.listing.catalog.files()}
        return Path(os.path.commonpath([*folders]) if folders else "")

    def path_of(self, sample: Sample) -> str:
        """From `folder`, with forward slashes. An image that is no file has a number instead."""
        if (file := file_of(sample)) is None:
            return name_of(sample)
        location, start = str(file.location), f"{self.folder}{os.sep}"
        path = location.removeprefix(start) if location.startswith(start) else os.path.relpath(location, start)
        return tidy_name(path.replace(os.sep, "/"))

    def split_as_listed(self) -> StoredSplit:
        """With no regard for copies, or for groups that `data.group` does not name."""
        return self._dealer.as_listed(self.listing, None)

    def with_copies_noted(self, split: StoredSplit) -> StoredSplit:
        """For one that `split_as_listed` made."""
        return replace(split, originals=originals_in(self.listing, self.copy_sets.sets))

    @cached_property
    def copy_sets(self) -> CopySets:
        """Of the listing."""
        scan, labels = self.listing.scan, np.array([sample.label for sample in self.listing.catalog.samples])
        searches = self._may_hold_copies and self.copies is None
        return sets_of(np.concatenate([scan.same_pairs(), *([scan.similar_pairs()] if searches else [])]), labels)

    def survey(self, split: StoredSplit) -> tuple[Catalog, list[problems.Problem]]:
        """The images in their splits, even if no model can be trained on them, and what is wrong with that list."""
        catalog = split.applied_to(self.listing)
        found = list(problems.of_the_list(catalog, self.calibration_share, self.calibration_per_class))
        found += problems.of_leaks(catalog, split.is_mended)
        found += depths.problems_of(self.listing, catalog, split, is_given=self.pixel_range is not None)
        if not any(problem.fatal for problem in found):
            if self.class_weights is not None:
                weights_of_classes(catalog, self.class_weights)  # It refuses a name that is no class.
            catalog = with_shortcut(catalog, self._dealer.seed) if self.shortcut else catalog
        return catalog, found

    def _readable(self, catalog: Catalog) -> Catalog:
        """A reader that makes splits of its own calls this first, so that they are those of the data without them."""
        self._has_dropped_unreadable = True
        if self._is_of_format_1:
            samples = [each._replace(picture=on_scale(each.picture, WHOLE_RANGES)) for each in catalog.samples]
            catalog = replace(catalog, samples=samples)
        return without_unreadable(catalog) if self.skip_unreadable else catalog

    @property
    def _dealer(self) -> Dealer:
        seed = self.seed if self.seed is not None else run_seed()
        return Dealer(
            self.validation_share, self.calibration_share, self.calibration_per_class, seed, self.wanted_alpha
        )

    @property
    def split(self) -> StoredSplit:
        self.setup()
        assert self._split is not None
        return self._split

    @property
    def catalog(self) -> Catalog:
        self.setup()
        assert self._catalog is not None
        return self._catalog

    @property
    def preprocessing(self) -> Preprocessing:
        box_crops = any(file.box is not None for file in self.catalog.files())
        return Preprocessing(*self.height_and_width, box_crops, self._interpolation, self.split.ranges)

    def loss_weights(self) -> torch.Tensor | None:
        return None if self.class_weights is None else weights_of_classes(self.catalog, self.class_weights)

    def keep_at_most(self, n_per_class: int) -> None:
        """Cut each split down to a few images a class, for a trial run."""
        seen: Counter[tuple[int, Split]] = Counter()
        kept = []
        for sample in self.catalog.samples:
            seen[sample.label, sample.split] += 1
            if seen[sample.label, sample.split] <= n_per_class:
                kept.append(sample)
        self._catalog = replace(self.catalog, samples=kept)

    def resized_by(self, interpolation: str, size: Sequence[int] | None = None) -> Self:
        """The same split, for an encoder with a filter of its own, and perhaps a height and a width."""
        self.setup()
        other = copy.copy(self)
        other._interpolation, other._pixel_keys = interpolation, {}
        other.image_size = self.image_size if size is None else (size[0], size[1])
        return other

    def train_dataloader(self) -> DataLoader[Any]:
        return self.shuffled_loader(None, self.trainer)

    def val_dataloader(self) -> DataLoader[Any] | list[Any]:
        return self._whole("validation") if self.catalog.of("validation") else []

    def test_dataloader(self) -> DataLoader[Any]:
        return self._whole("test")

    def predict_dataloader(self) -> DataLoader[Any]:
        return self._whole("test")

    def _whole(self, split: Split) -> DataLoader[Any]:
        """For a Trainer, which shares it among the ranks itself."""
        return self.loader(self.resized(self.catalog.of(split)), None, self.images_at_once(None))

    def images_at_once(self, device: torch.device | None) -> int:
        """In a pass that does not train."""
        device = device or (self.trainer.strategy.root_device if self.trainer else torch.device("cpu"))
        return self.eval_batch_size or usual_eval_batch_size(self.batch_size, self.height_and_width, device)

    def evaluation_loader(self, split: Split, device: torch.device | None = None) -> DataLoader[Any]:
        """This rank's share of a split, in order, with no augmentation and no padding.

        `device` is where the images will go. By default it is the attached Trainer's.
        """
        return self.loader_of_share(self.resized(self.catalog.of(split)), device)

    def augmented_loader(self, seed: int, device: torch.device | None = None) -> DataLoader[Any] | None:
        """As `evaluation_loader`, with one augmentation of each training image, if training has any."""
        images, augment = self.resized(self.catalog.of("train")), self.augmentation.transform(*self.height_and_width)
        return None if self.augmentation.is_idle else self.loader_of_share(AugmentedOnce(images, augment, seed), device)

    def pixel_keys(self, split: Split, device: torch.device, progress: bool) -> list[bytes]:
        """A digest of each resized image. Every rank calls this, and receives all of them."""

        def read(rows: Sequence[int]) -> list[bytes]:
            loader = ReadAhead(self.loader_of_share(self.resized([samples[row] for row in rows]), device))
            batches = progress_bar("reading images", loader, show=progress and distributed.rank() == 0, unit="batch")
            keys = [pixel_key(image) for images, _ in batches for image in images]
            return [key for share in distributed.gather(keys) for key in share]

        if split not in self._pixel_keys:
            samples = self.catalog.of(split)
            self._pixel_keys[split] = remembered([each.picture for each in samples], repr(self.preprocessing), read)
        return self._pixel_keys[split]

    def prints(self, samples: Sequence[Sample]) -> Array:
        """By which copies of these images are known. A lookalike has none, since fresh images would match it."""
        rows = [each.row for each in samples if self.copies is None and not self.copy_sets.are_lookalikes[each.row]]
        return self.listing.scan.sketches(rows)["print"]

    def resized(self, samples: Sequence[Sample]) -> EvaluationImages:
        return EvaluationImages(samples, self.preprocessing)

    def shuffled_loader(
        self, rows: Any, trainer: Trainer | None, extras: torch.Tensor | None = None
    ) -> DataLoader[Any]:
        """Over the augmented training images, or over `rows` that stand for them and take a `Draw` as their index."""
        if rows is None:
            augment = self.augmentation.transform(*self.height_and_width)
            rows = AugmentedImages(self.resized(self.catalog.of("train")), augment)
        rows = rows if extras is None else WithExtras(rows, extras)
        draws, options = EpochDraws(rows, self.batch_size, trainer), self._loader_options(len(rows), trainer)
        return DataLoader(rows, draws.own_size, sampler=draws, persistent_workers=options["num_workers"] > 0, **options)

    def loader_of_share(self, rows: Any, device: torch.device | None) -> DataLoader[Any]:
        mine = distributed.share(len(rows))
        options = self._loader_options(len(mine), self.trainer, device)
        return DataLoader(rows, self.images_at_once(device), sampler=mine, **options)

    def loader(self, rows: Any, device: torch.device | None, batch_size: int) -> DataLoader[Any]:
        return DataLoader(rows, batch_size=batch_size, **self._loader_options(len(rows), self.trainer, device))

    @property
    def height_and_width(self) -> tuple[int, int]:
        return self.size_in_patches(USUAL_PATCH)

    def size_in_patches(self, patch_size: int) -> tuple[int, int]:
        """The height and the width in pixels. "auto" makes them multiples of `patch_size`."""
        if isinstance(self.image_size, str):
            return size_for(self._usual_ratio, patch_size)
        height, width = (self.image_size,) * 2 if isinstance(self.image_size, int) else self.image_size
        return height, width

    @cached_property
    def _usual_ratio(self) -> float:
        return usual_ratio([sample.picture for sample in self.listing.catalog.of("train")])

    def _loader_options(
        self, n_images: int, trainer: Trainer | None, device: torch.device | None = None
    ) -> dict[str, Any]:
        kind = (device or (trainer.strategy.root_device if trainer else torch.device("cpu"))).type
        workers = self.num_workers
        if workers is None:
            # On a CPU the network needs the cores more than the loader does.
            spare = suggested_max_num_workers(trainer.num_devices if trainer else distributed.world_size())
            # A forked worker starts at once. Any other imports torch anew, which only many images repay.
            forks = (
                multiprocessing.get_start_method(allow_none=True) or multiprocessing.get_all_start_methods()[0]
            ) == "fork"
            worthwhile = n_images // (100 if forks else 2000)
            workers = min(spare // 8 if kind == "cpu" else spare, worthwhile, _MOST_WORKERS)
        # Without a generator of its own, every pass would draw from the one that dropout uses.
        options = {"num_workers": workers, "pin_memory": kind == "cuda", "generator": torch.Generator()}
        return options | {"worker_init_fn": leave_inherited_objects_alone}

    def _chosen_classes(self, catalog: Catalog) -> Catalog:
        require_at_least(1, {f"{self._key}.class_step": self.class_step})
        present = {catalog.class_names[label]: label for label in sorted({sample.label for sample in catalog.samples})}
        if not present:
            raise InputError(f"The dataset lists no image. Check {self._key}.root.")
        if self.classes is None or isinstance(self.classes, int):
            if empty := [name for name in catalog.class_names if name not in present]:
                log.info("Dropped %d listed classes that have no image: %s.", len(empty), some_of(empty, 3))
            labels = list(present.values())[:: self.class_step]
            if self.classes is not None and not 1 <= self.classes <= len(labels):
                raise InputError(f"{self._key}.classes must be from 1 to {len(labels)}, not {self.classes}.")
            return catalog.select(labels[: self.classes])
        return catalog.select(
            self._labels_of([tidy_name(str(name)) for name in self.classes], present)[:: self.class_step]
        )

    def _labels_of(self, names: Sequence[str], present: dict[str, int]) -> list[int]:
        if not names:
            raise InputError(f"{self._key}.classes is empty. Name some classes, or set it to null for all.")
        for name in names:
            if name not in present:
                hint = did_you_mean(name, present) or f" The classes are {some_of(list(present))}."
                raise InputError(f"{self._key}.classes: no class with images is named {name!r}.{hint}")
        return sorted({present[name] for name in names})
