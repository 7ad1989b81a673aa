"""The animals of PASCAL-Part (Chen et al., 2014), with the classes and parts of table 2 of DOT-CBM's supplement."""

import logging
import zlib
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image
from scipy.io.matlab import MatReadError, loadmat

from conceptlight.arrays import Array
from conceptlight.errors import InputError, require_share, some_of
from conceptlight.io.images import Box, frame_of
from conceptlight.parts.marks import Part
from conceptlight.progress import progress_bar
from conceptlight.settings import harmless
from datamodules import splits
from datamodules.base import ImageDataModule
from datamodules.catalog import Catalog, ImageFile, Sample, Split
from datamodules.published.layouts import RESTORE, folder_with, report_left_out
from datamodules.published.part_labels import parts_as_attributes

log = logging.getLogger("conceptlight")

_PARTS_OF = {
    "bird": ("beak", "eye", "head", "neck", "wing", "torso", "leg", "foot", "tail"),
    "cat": ("eye", "ear", "head", "neck", "torso", "leg", "foot", "tail"),
    "cow": ("eye", "muzzle", "ear", "head", "neck", "torso", "leg", "tail"),
    "dog": ("eye", "muzzle", "ear", "head", "neck", "torso", "leg", "foot", "tail"),
    "sheep": ("eye", "muzzle", "ear", "head", "neck", "torso", "leg", "tail"),
}
_OTHER_NAMES = {"beak": ["bill"], "muzzle": ["snout"], "head": ["face"], "torso": ["body"], "foot": ["paw"]}
_LIMBS = ("lf", "rf", "lb", "rb")  # Left or right, front or back.
# From a label in the files to its part, and which of that part's instances it is a piece of. Noses and horns have no
# entry: the table lists neither, and a nose alone would make a wrong box for a muzzle.
_MERGED = {
    **{part: (part, "") for part in ("beak", "muzzle", "head", "neck", "torso", "tail")},
    **{side + part: (part, side) for side in "lr" for part in ("eye", "ear", "wing", "leg", "foot")},
    **{limb + piece: ("leg", limb) for limb in _LIMBS for piece in ("leg", "uleg", "lleg")},  # whole, upper, lower
    **{limb + "pa": ("foot", limb) for limb in _LIMBS},  # paw
}
_LISTS: dict[str, Split] = {"train.txt": "train", "val.txt": "held_out"}  # VOC's test images have no public labels.
_DAMAGE = (MatReadError, OSError, zlib.error, LookupError, TypeError, ValueError, NotImplementedError)


@dataclass(kw_only=True, eq=False)
class PascalPartDataModule(ImageDataModule):
    """Birds, cats, cows, dogs and sheep. Each animal is one sample, cropped to its box.

    Args:
        root: The folder with Annotations_Part/ and JPEGImages/, either of which may lie in VOCdevkit/VOC2010/.
        held_out_share: Without VOC's train.txt and val.txt, the share of images kept for calibration and testing.
    """

    _has_official_splits = True

    root: Path | None = harmless(None)
    held_out_share: float = 0.3

    def _check_root(self) -> None:
        require_share({f"{self._key}.held_out_share": self.held_out_share})
        self._folders()

    def _folders(self) -> tuple[Path, Path]:
        """Those that hold Annotations_Part/ and JPEGImages/. They come from two archives."""
        expected = "PASCAL-Part's Annotations_Part/, and VOC 2010's JPEGImages/ or VOCdevkit/"
        annotations, voc = (
            folder_with(entry, self.root, ("VOCdevkit/VOC2010", "VOC2010"), self._key, expected)
            for entry in ("Annotations_Part/*.mat", "JPEGImages")
        )
        return annotations, voc

    def _read(self, seed: int) -> Catalog:
        annotations, voc = self._folders()
        paths = sorted(annotations.glob("Annotations_Part/[!.]*.mat"))
        official = _official_splits(voc / "ImageSets" / "Main")
        if missing := sorted(official.keys() - {path.stem for path in paths}):
            log.warning("VOC lists images that have no file in Annotations_Part: %s.", some_of(missing, 3))
        listed = [path for path in paths if not official or path.stem in official]
        left_out = Counter({"images in neither train.txt nor val.txt": len(paths) - len(listed)})
        images = [
            animals
            for path in progress_bar("reading annotations", listed, unit="file")
            if (animals := list(_animals_in(path, voc, official.get(path.stem, "train"), left_out)))
        ]
        report_left_out("PASCAL-Part", left_out)
        if not official:
            # Crops of one image overlap, so its first animal decides for all.
            firsts = Catalog(list(_PARTS_OF), [animals[0] for animals in images])
            firsts = splits.hold_out(firsts, self.held_out_share, seed)
            images = [
                [animal._replace(split=first.split) for animal in animals]
                for animals, first in zip(images, firsts.samples, strict=True)
            ]
        attributes, attribute_names = parts_as_attributes(_PARTS_OF)
        return Catalog(
            list(_PARTS_OF),
            [animal for animals in images for animal in animals],
            attributes=attributes,
            attribute_names=attribute_names,
            parts={part: _OTHER_NAMES.get(part, ()) for parts in _PARTS_OF.values() for part in parts},
            has_own_splits=bool(official),
        )


class _Object(NamedTuple):
    """One entry of an annotation file. The masks are [height, width] of the whole image."""

    name: str
    mask: Array
    pieces: list[tuple[str, Array]]


@dataclass(frozen=True, slots=True)
class _Animal:
    path: Path
    number: int
    box: Box
    part_boxes: tuple[Part, ...]

    def parts(self) -> list[Part]:
        return list(self.part_boxes)

    def mask(self) -> Image.Image:
        return Image.fromarray(_read_objects(self.path)[self.number].mask > 0).crop(self.box).convert("L")


def _animals_in(path: Path, voc: Path, split: Split, left_out: Counter[str]) -> Iterator[Sample]:
    image = voc / "JPEGImages" / f"{path.stem}.jpg"
    for number, (name, mask, pieces) in enumerate(_read_objects(path)):
        if name not in _PARTS_OF:
            left_out["objects of other classes"] += 1
            continue
        used = [(label, piece) for label, piece in pieces if label in _MERGED and _MERGED[label][0] in _PARTS_OF[name]]
        left_out["labels of other parts, such as noses and horns"] += len(pieces) - len(used)
        box = _box_of(mask)
        if not box or not (parts := _merged_parts(used, box)):
            left_out["animals with no part labels"] += 1
            continue
        if frame_of(image)[2:] != mask.shape[::-1]:
            raise InputError(f"{image} is not of the size of the masks in {path}. {RESTORE}")
        yield Sample(ImageFile(image, box), list(_PARTS_OF).index(name), split, _Animal(path, number, box, parts))


def _merged_parts(pieces: list[tuple[str, Array]], frame: Box) -> tuple[Part, ...]:
    joined: dict[tuple[str, str], Array] = {}
    for label, piece in pieces:
        joined[_MERGED[label]] = (piece > 0) | joined.get(_MERGED[label], False)
    parts = (Part.within(frame, name, box) for (name, _), mask in joined.items() if (box := _box_of(mask)))
    return tuple(part for part in parts if part)


def _box_of(mask: Array) -> Box | None:
    rows, columns = (np.flatnonzero(mask.any(axis)).tolist() for axis in (1, 0))
    return (columns[0], rows[0], columns[-1] + 1, rows[-1] + 1) if rows else None


def _read_objects(path: Path) -> list[_Object]:
    try:
        with path.open("rb") as file:
            entries = loadmat(file)["anno"][0, 0]["objects"].ravel()
        return [
            _Object(
                entry["class"].item(),
                entry["mask"],
                [(part["part_name"].item(), part["mask"]) for part in entry["parts"].ravel()],
            )
            for entry in entries
        ]
    except _DAMAGE as error:
        raise InputError(f"Cannot read {path} as a PASCAL-Part annotation ({error}). {RESTORE}") from error


def _official_splits(folder: Path) -> dict[str, Split]:
    """By image name. Empty if VOC's lists are not there."""
    if not any((folder / name).exists() for name in _LISTS):
        return {}
    official: dict[str, Split] = {}
    for name, split in _LISTS.items():
        try:
            images = (folder / name).read_text(encoding="utf-8-sig").split()
        except (OSError, UnicodeDecodeError) as error:
            raise InputError(f"Cannot read {folder / name} ({error}). {RESTORE}") from error
        if not images or official.keys() & images:
            raise InputError(f"{folder / name} is empty, or shares images with the other list. {RESTORE}")
        official |= dict.fromkeys(images, split)
    return official
