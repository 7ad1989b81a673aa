"""RIVAL10 (Moayeri et al., 2022): ten classes from ImageNet, with 18 attributes that each have a mask."""

import base64
import io
import logging
import pickle
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

import numpy as np
from PIL import Image
from scipy import ndimage

from conceptlight.arrays import Array
from conceptlight.errors import InputError, some_of
from conceptlight.io.images import DECODING_ERRORS, open_image
from conceptlight.parts.marks import Part
from conceptlight.progress import progress_bar
from conceptlight.settings import harmless
from datamodules.base import ImageDataModule
from datamodules.catalog import Catalog, ImageFile, Sample, Split
from datamodules.published.layouts import RESTORE, folder_with, read_json, report_left_out

log = logging.getLogger("conceptlight")

# In the order of the label files, each with its part. The last seven are true of an object as a whole.
_PART_OF = {
    "long-snout": "snout",
    "wings": "wing",
    "wheels": "wheel",
    "text": "text",
    "horns": "horn",
    "floppy-ears": "ear",
    "ears": "ear",
    "colored-eyes": "eye",
    "tail": "tail",
    "mane": "mane",
    "beak": "beak",
    **dict.fromkeys(("hairy", "metallic", "rectangular", "wet", "long", "tall", "patterned")),
}
_OTHER_NAMES = {"snout": ["muzzle"], "wheel": ["tire", "tyre"], "horn": ["antler"], "beak": ["bill"]}
_SPLITS: dict[str, Split] = {"train": "train", "test": "held_out"}
_LABELS, _MASKS, _MERGED_MASK = "_attr_labels.npy", "_attr_dict.pkl", "_merged_mask.JPEG"
_OBJECT = "entire-object"
_SMALLEST_REGION = 0.1  # As a share of a part's largest region. Less is a slip of the brush.
_JPEG_NOISE = 32


@dataclass(kw_only=True, eq=False)
class RIVAL10DataModule(ImageDataModule):
    """Ten classes of vehicles and animals. A class's attributes are the mean of its training images' labels.

    Args:
        root: The RIVAL10 folder or its parent, which is only ever read.
    """

    _has_official_splits = True

    root: Path | None = harmless(None)

    def _check_root(self) -> None:
        self._folder()

    def _folder(self) -> Path:
        return folder_with("train/ordinary", self.root, ["RIVAL10"], self._key, "RIVAL10's train/, test/ and meta/")

    def _read(self, seed: int) -> Catalog:
        folder = self._folder()
        names, label_of_synset = _read_classes(folder / "meta")
        totals, counts = np.zeros((len(names), len(_PART_OF))), np.zeros((len(names), 1))
        images = [(path, split) for name, split in _SPLITS.items() for path in _images_in(folder / name / "ordinary")]
        samples, left_out = [], Counter[str]()
        for path, split in progress_bar("reading annotations", images, unit="image"):
            if (label := label_of_synset.get(path.name.split("_")[0])) is None:
                raise InputError(f"The name of {path} starts with no synset of RIVAL10's classes. Remove the file.")
            if split == "train":  # Held-out labels would leak into what the model learns from.
                totals[label] += _read_labels(_beside(path, _LABELS))
                counts[label] += 1
            masks = _Masks(path)
            if self.shortcut and not masks.has_object():
                left_out["images with no mask of the object"] += 1
            else:
                samples.append(Sample(ImageFile(path), label, split, masks))
        report_left_out("RIVAL10", left_out)
        if bare := [str(path) for path, _ in images if not _beside(path, _MASKS).exists()]:
            log.warning("These images have no %s, and so no parts: %s.", _MASKS, some_of(bare, 3))
        return Catalog(
            names,
            samples,
            attributes=totals / np.maximum(counts, 1),
            attribute_names=[name.replace("-", " ") for name in _PART_OF],
            parts={part: _OTHER_NAMES.get(part, ()) for part in _PART_OF.values() if part},
        )


@dataclass(frozen=True, slots=True)
class _Masks:
    image: Path

    def parts(self) -> list[Part]:
        """One mask covers all wheels, so each of its connected regions is a part."""
        joined: dict[str, Array] = {}
        for attribute, encoded in self._encoded().items():
            if name := _PART_OF.get(attribute):
                mask = self._decoded(encoded, like=joined.get(name))
                joined[name] = mask | joined.get(name, False)
        parts = []
        for name, mask in joined.items():
            regions, _ = ndimage.label(mask, np.ones((3, 3)))
            areas, (height, width) = np.bincount(regions.ravel())[1:], mask.shape
            for area, (rows, columns) in zip(areas, ndimage.find_objects(regions), strict=True):
                if area >= _SMALLEST_REGION * areas.max():
                    box = columns.start / width, rows.start / height, columns.stop / width, rows.stop / height
                    parts.append(Part(name, box))
        return parts

    def mask(self) -> Image.Image:
        if (encoded := self._encoded().get(_OBJECT)) is not None:  # A PNG, and so cleaner than the JPEG.
            return Image.fromarray(self._decoded(encoded)).convert("L")
        if not self._object_file.exists():
            raise InputError(f"There is no mask {self._object_file}. {RESTORE}")
        return Image.fromarray(np.asarray(open_image(self._object_file)).max(axis=2) > _JPEG_NOISE).convert("L")

    def has_object(self) -> bool:
        return self._object_file.exists() or _OBJECT in self._encoded()

    @property
    def _object_file(self) -> Path:
        return self.image.parent.parent / "entire_object_masks" / self.image.name

    def _encoded(self) -> dict[str, str]:
        """Images in base64, by attribute."""
        if not (path := _beside(self.image, _MASKS)).exists():
            return {}
        try:
            return dict(_DataUnpickler(io.BytesIO(path.read_bytes())).load())
        except Exception as error:  # The pickle module sets no limit on what a damaged file raises.
            raise InputError(f"Cannot read {path} ({error}). {RESTORE}") from error

    def _decoded(self, encoded: str, like: Array | None = None) -> Array:
        """[height, width], true where the image is neither black nor transparent."""
        try:
            with Image.open(io.BytesIO(base64.b64decode(encoded))) as image:
                size = image.size if like is None else (like.shape[1], like.shape[0])
                pixels = np.asarray(image.convert("RGBA").resize(size, Image.Resampling.NEAREST))
        except (*DECODING_ERRORS, TypeError) as error:
            raise InputError(f"{_beside(self.image, _MASKS)} holds a mask that is no image. {RESTORE}") from error
        return pixels[..., :3].any(axis=2) & (pixels[..., 3] > 0)


class _DataUnpickler(pickle.Unpickler):
    """A pickle can run code only through the classes and functions that it names, and this one gives it none."""

    def find_class(self, module: str, name: str) -> NoReturn:
        raise pickle.UnpicklingError(f"it asks for {module}.{name}, and only plain data is loaded")


def _beside(image: Path, ending: str) -> Path:
    return image.with_name(image.stem + ending)


def _images_in(folder: Path) -> list[Path]:
    files = [path for path in sorted(folder.glob("[!.]*")) if not path.name.endswith((_LABELS, _MASKS, _MERGED_MASK))]
    if not (images := [path for path in files if path.suffix == ".JPEG"]):
        raise InputError(f"There are no .JPEG images in {folder}. {RESTORE}")
    if others := [str(path) for path in files if path.suffix != ".JPEG"]:
        log.warning("Skipped, as no file of RIVAL10: %s.", some_of(others, 3))
    return images


def _read_classes(meta: Path) -> tuple[list[str], dict[str, int]]:
    """The class names in the authors' order, and the label of each ImageNet synset that belongs to one."""
    classes, synsets = read_json(meta / "label_mappings.json"), read_json(meta / "wnid_to_class.json")
    try:
        names = list(dict.fromkeys(name for name, _ in sorted(classes.values(), key=lambda entry: entry[1])))
        return names, {synset: names.index(classes[name][0]) for synset, name in synsets.items() if name in classes}
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise InputError(f"{meta} does not map ImageNet's synsets to classes ({error}). {RESTORE}") from error


def _read_labels(path: Path) -> Array:
    """[18] of 0 and 1. The file's second row marks attributes that were edited in, and ordinary images have none."""
    try:
        labels = np.load(path, allow_pickle=False)[0]
    except (OSError, EOFError, LookupError, ValueError) as error:
        raise InputError(f"Cannot read {path} as an array of numbers. {RESTORE}") from error
    if np.shape(labels) != (len(_PART_OF),) or not np.isin(labels, (0, 1)).all():
        raise InputError(f"{path} does not start with a row of {len(_PART_OF)} zeros and ones. {RESTORE}")
    return labels
