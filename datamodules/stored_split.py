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
AS_LISTED, EXCLUDED = -1, -2

_ARRAYS = ("keys", "splits", "originals", "contents", "paths", "classes", "gone", "corrected")


@dataclass(frozen=True, eq=False)
class StoredSplit:
    """Of N images, in the order in which they are served.

    Attributes:
        keys: [N], as in `Listing`.
        splits: [N] places in `SPLITS`.
        originals: [N], for each image the one that stands for its photo. Mostly that is itself.
        is_mended: Whether it keeps copies, and groups that were found, from crossing.
        contents: [N] digests, by which a refit knows a file that was moved. With `paths` [N], it knows one that was
            edited, and with `classes` [N] one that was relabelled. An earlier version's run has none of them.
        gone: [n, 2], the contents and the split of each image that only a run before it had. One may come back.
        corrected: [N], if there are corrections: an image's new label, `AS_LISTED` or `EXCLUDED`. Its place in `splits`
            stays, so that it returns there if the correction is taken back.
    """

    keys: Array
    splits: Array
    originals: Array
    is_mended: bool
    ranges: PixelRanges = NO_RANGES
    contents: Array | None = None
    paths: Array | None = None
    classes: Array | None = None
    gone: Array | None = None
    corrected: Array | None = None

    def fits(self, listing: Listing) -> bool:
        return np.array_equal(np.sort(self.keys), np.sort(listing.keys))

    def rows_in(self, listing: Listing) -> Array:
        """[N], for a listing that it `fits`."""
        rows = np.empty(len(self.keys), int)
        rows[np.argsort(self.keys, kind="stable")] = np.argsort(listing.keys, kind="stable")
        return rows

    def applied_to(self, listing: Listing) -> Catalog:
        catalog, least_side, rows = listing.catalog, self.ranges.least_side, self.rows_in(listing)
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
        corrected = np.full(len(rows), AS_LISTED) if self.corrected is None else self.corrected
        for row in np.flatnonzero(corrected >= 0).tolist():
            samples[row] = samples[row]._replace(label=int(corrected[row]))
        excluded = set(np.flatnonzero(corrected == EXCLUDED).tolist())
        copies = [
            Copy(samples[one], samples[other], (catalog.given_split(listed[one]), catalog.given_split(listed[other])))
            for one, other in enumerate(self.originals.tolist())
            if one != other and excluded.isdisjoint((one, other))
        ]
        kept = [each for row, each in enumerate(samples) if each.split != "left_out" and row not in excluded]
        return replace(catalog, samples=kept, copies=copies, excluded=[samples[row] for row in sorted(excluded)])

    def write(self, path: Path) -> None:
        arrays = {name: own for name in _ARRAYS if (own := getattr(self, name)) is not None}
        about = json.dumps({"is_mended": self.is_mended, "pixel_ranges": asdict(self.ranges)})
        with replacing(path) as temporary:
            temporary.write_bytes(safetensors.numpy.save(arrays, {"about": about}))

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            with safe_open(path, "numpy") as file:
                arrays = {name: file.get_tensor(name) for name in _ARRAYS if name in file.keys()}  # noqa: SIM118
                about = json.loads(file.metadata()["about"])
                return cls(**arrays, is_mended=about["is_mended"], ranges=PixelRanges.of(about["pixel_ranges"]))
        except (OSError, ValueError, LookupError, TypeError, SafetensorError) as error:
            raise InputError(f"{path} is damaged. Restore it, or start a new run.") from error
