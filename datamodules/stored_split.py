"""Which image is in which split, as a run keeps it. `docs/reference/run-folder.md` gives the format."""

import json
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError, safe_open

from conceptlight.arrays import Array
from conceptlight.errors import InputError
from conceptlight.io.files import replacing
from conceptlight.io.pixel_ranges import NO_RANGES, PixelRanges
from datamodules.catalog import Catalog, Copy, Split, on_scale
from datamodules.listing import Listing

SPLIT_FILE = "split.safetensors"
SPLITS: tuple[Split, ...] = ("train", "validation", "calibration", "test", "left_out")


@dataclass(frozen=True, eq=False)
class StoredSplit:
    """Of N images, in the order in which they are served.

    Attributes:
        keys: [N], as in `Listing`.
        splits: [N] places in `SPLITS`.
        originals: [N], for each image the one that stands for its photo. Mostly that is itself.
        is_mended: Whether it keeps copies, and groups that were found, from crossing.
    """

    keys: Array
    splits: Array
    originals: Array
    is_mended: bool
    ranges: PixelRanges = NO_RANGES

    def fits(self, listing: Listing) -> bool:
        return np.array_equal(np.sort(self.keys), np.sort(listing.keys))

    def applied_to(self, listing: Listing) -> Catalog:
        rows = np.empty(len(self.keys), int)
        rows[np.argsort(self.keys, kind="stable")] = np.argsort(listing.keys, kind="stable")
        catalog, least_side = listing.catalog, self.ranges.least_side
        ranges_matter = listing.scan.extents() or (least_side and listing.scan.areas.max() >= 4 * least_side**2)
        listed = [catalog.samples[row] for row in rows.tolist()]
        samples = [
            sample._replace(
                picture=on_scale(sample.picture, self.ranges) if ranges_matter else sample.picture,
                split=SPLITS[split],
                group=listing.group_of(sample) if self.is_mended else sample.group,
            )
            for sample, split in zip(listed, self.splits.tolist(), strict=True)
        ]
        copies = [
            Copy(samples[one], samples[other], (catalog.given_split(listed[one]), catalog.given_split(listed[other])))
            for one, other in enumerate(self.originals.tolist())
            if one != other
        ]
        return replace(catalog, samples=[each for each in samples if each.split != "left_out"], copies=copies)

    def write(self, path: Path) -> None:
        arrays = {"keys": self.keys, "splits": self.splits, "originals": self.originals}
        about = json.dumps({"is_mended": self.is_mended, "pixel_ranges": asdict(self.ranges)})
        with replacing(path) as temporary:
            temporary.write_bytes(safetensors.numpy.save(arrays, {"about": about}))

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            with safe_open(path, "numpy") as file:
                keys, splits, originals = map(file.get_tensor, ("keys", "splits", "originals"))
                about = json.loads(file.metadata()["about"])
                return cls(keys, splits, originals, about["is_mended"], PixelRanges.of(about["pixel_ranges"]))
        except (OSError, ValueError, LookupError, TypeError, SafetensorError) as error:
            raise InputError(f"{path} is damaged. Restore it, or start a new run.") from error
