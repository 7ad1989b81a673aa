"""Dealing a listing to the splits, so that no photo and no group is on two sides."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

import numpy as np

from conceptlight.arrays import Array
from conceptlight.errors import InputError
from datamodules import splits
from datamodules.catalog import Catalog, Sample, Split
from datamodules.listing import Listing
from datamodules.stored_split import SPLITS, StoredSplit

_PRECEDENCE: dict[Split, int] = {"train": 0, "undealt": 1, "validation": 2, "held_out": 3}


@dataclass(frozen=True)
class Dealer:
    """In its methods, `sets` [N] has a number that the files of one photo share, or is None if none do."""

    validation_share: float
    calibration_share: float | Literal["auto"]
    calibration_per_class: int | None
    seed: int
    alpha: float = 0.1

    def as_listed(self, listing: Listing, sets: Array | None) -> StoredSplit:
        """Copies are noted, and dealt like any image."""
        return _stored(listing, self.dealt(listing.catalog).samples, originals_in(listing, sets), is_mended=False)

    def without_leaks(self, listing: Listing, sets: Array) -> StoredSplit:
        """One file stands for each photo in the deal. Its copies join it in training, and are otherwise left out."""
        catalog, originals = listing.catalog, originals_in(listing, sets)
        copies = set(np.flatnonzero(originals != np.arange(len(originals))).tolist())
        if not copies and not listing.subjects_repeat:
            return _stored(listing, self.dealt(catalog).samples, originals, is_mended=True)
        given = [
            each._replace(split=catalog.given_split(each), group=listing.group_of(each)) for each in catalog.samples
        ]
        standing = [each._replace(split="left_out") if each.row in copies else each for each in given]
        samples = self.dealt(self._held_out_anew(replace(catalog, samples=standing))).samples
        held_out_groups = {each.group for each in samples if each.split not in ("train", "left_out")} - {None}
        for row in copies:
            may_train = given[row].split in ("train", "undealt") and given[row].group not in held_out_groups
            if may_train and samples[originals[row]].split == "train":
                samples[row] = samples[row]._replace(split="train")
        return _stored(listing, samples, originals, is_mended=True)

    def _held_out_anew(self, catalog: Catalog) -> Catalog:
        """The reader drew its share before copies and subjects were known. Two parts of a union may have two shares."""
        shares = np.zeros(len(catalog.class_names)) if catalog.drawn_shares is None else catalog.drawn_shares
        samples = list(catalog.samples)
        for share in np.unique(shares[shares > 0]).tolist():
            own = replace(catalog, samples=[each for each in samples if shares[each.label] == share])
            own = splits.move_within_classes(own, "undealt", "held_out", splits.share_of(share), self.seed)
            for sample in splits.move_all(own, "undealt", "train").samples:
                samples[sample.row] = sample
        return replace(catalog, samples=samples)

    def dealt(self, catalog: Catalog) -> Catalog:
        if self.validation_share:
            if catalog.of("validation"):
                raise InputError("The data has a validation split of its own. Set data.validation_share to 0.")
            how_many = splits.share_of(self.validation_share)
            catalog = splits.move_within_classes(catalog, "train", "validation", how_many, self.seed)
        if (per_class := self.calibration_per_class) is not None:
            catalog = splits.move_within_classes(catalog, "held_out", "calibration", lambda n: per_class, self.seed)
        elif self.calibration_share == "auto":
            needed = partial(splits.to_calibrate, n_classes=len(catalog.class_names), alpha=self.alpha)
            catalog = splits.move(catalog, "held_out", "calibration", needed, self.seed)
        else:
            catalog = splits.move(
                catalog, "held_out", "calibration", splits.share_of(self.calibration_share), self.seed
            )
        return splits.move_all(catalog, "held_out", "test")


def originals_in(listing: Listing, sets: Array | None) -> Array:
    """[N]: of each photo's files, one that the data gives to training if there is one, and of those the largest."""
    catalog, rows = listing.catalog, np.arange(len(listing.catalog.samples))
    if sets is None:
        return rows
    precedence = np.array([_PRECEDENCE[catalog.given_split(sample)] for sample in catalog.samples])
    order = np.lexsort((rows, -listing.scan.areas.astype(np.int64), precedence))
    return order[np.unique(sets[order], return_index=True)[1]][sets]


def _stored(listing: Listing, samples: Sequence[Sample], originals: Array, is_mended: bool) -> StoredSplit:
    places = np.array([SPLITS.index(sample.split) for sample in samples], np.uint8)
    return StoredSplit(listing.keys, places, originals, is_mended)
