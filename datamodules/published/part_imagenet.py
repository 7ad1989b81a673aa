"""The five animal groups of PartImageNet (He et al., 2022) that DOT-CBM uses, in either published layout."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageDraw

from conceptlight.arrays import Array
from conceptlight.errors import InputError, require_share
from conceptlight.io.images import frame_of
from conceptlight.parts.marks import Part
from conceptlight.settings import harmless
from datamodules import splits
from datamodules.base import ImageDataModule
from datamodules.catalog import Catalog, ImageFile, Sample, Split
from datamodules.published.layouts import RESTORE, folder_with, read_json, report_left_out
from datamodules.published.part_labels import parts_as_attributes

_PARTS_OF = {
    "Quadruped": ("head", "body", "foot", "tail"),
    "Biped": ("head", "body", "hand", "foot", "tail"),
    "Fish": ("head", "body", "fin", "tail"),
    "Bird": ("head", "body", "wing", "foot", "tail"),
    "Reptile": ("head", "body", "foot", "tail"),
}
# The dataset has no leg and no arm: a limb is its foot or hand.
_OTHER_NAMES = {"head": ["face"], "body": ["torso"], "foot": ["leg", "paw", "hoof"], "hand": ["arm"]}
_SPLITS: dict[str, Split] = {"train": "train", "val": "validation", "test": "held_out"}
_SUBFOLDERS = (
    "PartImageNet",
    "partimagenet",
    "PartImageNet_Seg/PartImageNet",
    "PartImageNet_OOD",
    "PartImageNet_OOD/partimagenet",
)
_SEG_LIST, _OOD_LIST = "annotations/{0}/{0}.json", "{0}.json"


@dataclass(kw_only=True, eq=False)
class PartImageNetDataModule(ImageDataModule):
    """ImageNet's classes of quadrupeds, bipeds, fish, birds and reptiles, with outlines of their parts.

    Args:
        root: The unpacked PartImageNet_Seg or PartImageNet_OOD, or the folder it was unpacked in.
        held_out_share: In PartImageNet_OOD, the share of each class that is kept for calibration and testing.
    """

    _has_official_splits = True

    root: Path | None = harmless(None)
    held_out_share: float = 0.3

    def _check_root(self) -> None:
        require_share({f"{self._key}.held_out_share": self.held_out_share})
        self._folder()

    def _folder(self) -> Path:
        seg, ood = _SEG_LIST.format("train"), _OOD_LIST.format("train")
        expected = f"{seg} and images/ (PartImageNet_Seg), or {ood} and train/ (PartImageNet_OOD)"
        try:
            return folder_with(seg, self.root, _SUBFOLDERS, self._key, expected)
        except InputError:
            return folder_with(ood, self.root, _SUBFOLDERS, self._key, expected)

    def _read(self, seed: int) -> Catalog:
        folder = self._folder()
        is_seg = (folder / _SEG_LIST.format("train")).exists()
        left_out: Counter[str] = Counter()
        # The lists of PartImageNet_OOD share no class, so they are pooled.
        images = [
            (image, split if is_seg else "train")
            for name, split in _SPLITS.items()
            for image in _read_list(folder, name, is_seg, left_out)
        ]
        groups = _groups_of_synsets([image for image, _ in images])
        names = _names_of_synsets(sorted(groups), folder)
        animals = [synset for synset in names if groups[synset] in _PARTS_OF]
        labels = {synset: label for label, synset in enumerate(animals)}
        samples = []
        for image, split in images:
            if not image.outlines:
                left_out["images with no part labels"] += 1
            elif image.synset not in labels:
                left_out["images of other groups"] += 1
            else:
                samples.append(Sample(ImageFile(image.path), labels[image.synset], split, image))
        report_left_out("PartImageNet", left_out)
        attributes, attribute_names = parts_as_attributes({names[s]: _PARTS_OF[groups[s]] for s in animals})
        catalog = Catalog(
            [names[synset] for synset in animals],
            samples,
            origins=np.array([groups[synset] for synset in animals]),
            attributes=attributes,
            attribute_names=attribute_names,
            parts={part: _OTHER_NAMES.get(part, ()) for parts in _PARTS_OF.values() for part in parts},
            left_out=[name for synset, name in names.items() if synset not in labels],
        )
        if is_seg:
            return catalog
        return splits.hold_out(catalog, self.held_out_share, seed)


class _Outline(NamedTuple):
    """One part, as polygons [points, 2] in pixels."""

    group: str
    part: str
    polygons: list[Array]


@dataclass(frozen=True, slots=True, eq=False)
class _OutlinedImage:
    path: Path
    synset: str
    size: tuple[int, int]
    outlines: list[_Outline]

    def parts(self) -> list[Part]:
        size, outlines = self._upright()
        parts = (
            Part.within((0, 0, *size), outline.part, (*points.min(axis=0).tolist(), *points.max(axis=0).tolist()))
            for outline in outlines
            if outline.group in _PARTS_OF
            for points in [np.concatenate(outline.polygons)]
        )
        return [part for part in parts if part]

    def mask(self) -> Image.Image:
        size, outlines = self._upright()
        mask = Image.new("L", size)
        for outline in outlines:
            for polygon in outline.polygons:
                ImageDraw.Draw(mask).polygon(polygon.ravel().tolist(), fill=255)
        return mask

    def _upright(self) -> tuple[tuple[int, int], list[_Outline]]:
        """The size and the outlines, turned as `open_image` turns the picture."""
        width, height = self.size
        if frame_of(self.path)[2:] == (height, width) and width != height:  # They were drawn on the upright picture.
            return self.size, self.outlines
        with Image.open(self.path) as image:
            orientation = image.getexif().get(ExifTags.Base.Orientation)
        axes = [1, 0] if orientation in (5, 6, 7, 8) else [0, 1]
        mirrored = [orientation in (2, 3, 6, 7), orientation in (3, 4, 7, 8)]
        size = self.size[axes[0]], self.size[axes[1]]
        return size, [
            outline._replace(polygons=[np.where(mirrored, size - p[:, axes], p[:, axes]) for p in outline.polygons])
            for outline in self.outlines
        ]


def _read_list(folder: Path, name: str, is_seg: bool, left_out: Counter[str]) -> list[_OutlinedImage]:
    """The images of one file in COCO's format."""
    path = folder / (_SEG_LIST if is_seg else _OOD_LIST).format(name)
    image_folder = folder / "images" / name if is_seg else folder / name
    coco = read_json(path)
    if not image_folder.is_dir():
        raise InputError(f"There is no folder {image_folder} for the images that {path.name} lists. {RESTORE}")
    try:
        categories = {c["id"]: (c["supercategory"], c["name"].split()[-1].lower()) for c in coco["categories"]}
        images = {}
        for entry in coco["images"]:
            file = Path(entry["file_name"]).name
            synset, size = file.split("_")[0], (int(entry["width"]), int(entry["height"]))
            if min(size) < 1:
                raise ValueError(f"{file} has no size")
            images[entry["id"]] = _OutlinedImage(image_folder / ("" if is_seg else synset) / file, synset, size, [])
        for entry in coco["annotations"]:
            # The published files have polygons of fewer than three points.
            flat = [] if entry.get("iscrowd") else entry["segmentation"]
            polygons = [p for points in flat if len(p := np.array(points, np.float32).reshape(-1, 2)) >= 3]
            if polygons:
                images[entry["image_id"]].outlines.append(_Outline(*categories[entry["category_id"]], polygons))
            else:
                left_out["part labels with no polygon"] += 1
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise InputError(f"{path} is not a list of polygons in COCO's format ({error!r}). {RESTORE}") from error
    return sorted(images.values(), key=lambda image: image.path.name)


def _groups_of_synsets(images: list[_OutlinedImage]) -> dict[str, str]:
    """The files give a group to each outline, not to a class. The most frequent one outvotes a stray label."""
    votes: dict[str, Counter[str]] = defaultdict(Counter)
    for image in images:
        for outline in image.outlines:
            votes[image.synset][outline.group] += 1
    return {synset: counts.most_common(1)[0][0] for synset, counts in votes.items()}


def _names_of_synsets(synsets: list[str], folder: Path) -> dict[str, str]:
    from timm.data import ImageNetInfo  # Slow to import, and no other dataset needs it.

    info = ImageNetInfo()
    if unknown := sorted(set(synsets) - set(info.label_names())):
        raise InputError(
            f"{folder} lists an image whose name starts with {unknown[0]!r}, which is no ImageNet class such as "
            "n01440764. Restore the official lists and file names."
        )
    return {synset: info.label_name_to_description(synset).split(",")[0] for synset in synsets}
