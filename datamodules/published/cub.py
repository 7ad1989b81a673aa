"""CUB-200-2011 (Wah et al., 2011) in its official layout."""

import logging
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TypeVar

import numpy as np
from PIL import Image

from conceptlight.arrays import Array
from conceptlight.errors import InputError
from conceptlight.io.images import Box, frame_of, open_image
from conceptlight.parts.marks import Part, Point, box_around
from conceptlight.settings import harmless
from datamodules.base import ImageDataModule
from datamodules.catalog import Catalog, ImageFile, Sample, Split, file_of
from datamodules.published.download import download_and_unpack

log = logging.getLogger("conceptlight")

T = TypeVar("T")

IMAGE_ATTRIBUTES = "image_attribute_labels.txt"

_URL = "https://data.caltech.edu/records/65de6-vp158/files/CUB_200_2011.tgz"
_MD5 = "97eceeb196236b17998738112f37df78"
_DOWNLOAD_FOLDER = Path("data/cub")
_SPLITS: dict[str, Split] = {"1": "train", "0": "held_out"}
_RESTORE = "Restore the file from the official archive."
_OTHER_NAMES = {"beak": ["bill"]}
_NOT_VISIBLE = 1


@dataclass(kw_only=True, eq=False)
class CUBDataModule(ImageDataModule):
    """200 species of birds.

    Args:
        root: The CUB_200_2011 folder or its parent, which is only ever read. By default, a download in data/cub.
        crop_to_box: Crop each image to its bird's bounding box, as the papers do.
    """

    _has_official_splits = True

    root: Path | None = harmless(None)
    crop_to_box: bool = True

    def download(self) -> None:
        if self.root is None:
            download_and_unpack(_URL, _MD5, _DOWNLOAD_FOLDER, self._key)

    def _check_root(self) -> None:
        if self.root is not None:
            self._folder()

    def _folder(self) -> Path:
        root = _DOWNLOAD_FOLDER if self.root is None else Path(self.root).expanduser()
        for folder in (root / "CUB_200_2011", root):
            if (folder / "images.txt").is_file():
                return folder
        download = f"delete {root}" if self.root is None else "leave the option out"
        raise InputError(
            f"CUB-200-2011 is not in {root}: there is no images.txt or CUB_200_2011/images.txt. "
            f"Point --{self._key}.root at the unpacked archive, or {download} to download it."
        )

    def _read(self, seed: int) -> Catalog:
        folder = self._folder()
        names = _read_table(folder / "classes.txt", str)
        label_of_id = {class_id: label for label, class_id in enumerate(names)}
        paths = _read_table(folder / "images.txt", str)
        labels = _read_table(folder / "image_class_labels.txt", lambda text: label_of_id[int(text)], paths)
        splits = _read_table(folder / "train_test_split.txt", _SPLITS.__getitem__, paths)
        boxes = _read_table(folder / "bounding_boxes.txt", _parse_box, paths) if self.crop_to_box else {}
        keypoints, samples = _Keypoints(folder, paths), []
        for image, path in paths.items():
            file = ImageFile(folder / "images" / path, boxes.get(image))
            samples.append(Sample(file, labels[image], splits[image], _Bird(file, image, keypoints)))
        attributes = _read_attributes(folder / "attributes" / "class_attribute_labels_continuous.txt", list(names))
        if attributes is None:
            # Answers about held-out images would leak into what the model learns from.
            training = {image: labels[image] for image in paths if splits[image] == "train"}
            attributes = _mean_answers(folder / "attributes" / IMAGE_ATTRIBUTES, training, len(names))
        return Catalog(
            list(names.values()),
            samples,
            attributes=attributes,
            attribute_names=_attribute_names(folder),
            parts={name: _OTHER_NAMES.get(name, ()) for name in keypoints.part_names.values()},
        )


class _Keypoints:
    """The part files, which mirrors often leave out. The long one is read only if a part is asked for."""

    def __init__(self, folder: Path, images: dict[int, str]) -> None:
        self.folder = folder
        self.images = images
        names, self._path = folder / "parts" / "parts.txt", folder / "parts" / "part_locs.txt"
        is_there = names.is_file() and self._path.is_file()
        self.part_names = _read_table(names, lambda name: name.split()[-1]) if is_there else {}  # without left, right

    @cached_property
    def bird_boxes(self) -> dict[int, Box]:
        return _read_table(self.folder / "bounding_boxes.txt", _parse_box, self.images)

    @cached_property
    def visible(self) -> dict[int, list[tuple[str, Point]]]:
        points = defaultdict(list)
        try:
            rows = np.loadtxt(self._path, ndmin=2, encoding="utf-8-sig").tolist() if self.part_names else []
            for image, part, x, y, is_visible in rows:
                if is_visible:
                    points[int(image)].append((self.part_names[int(part)], (x, y)))
        except (ValueError, KeyError) as error:
            raise InputError(f"{self._path} is not a table of image, part, x, y and visibility. {_RESTORE}") from error
        return points


@dataclass(frozen=True, slots=True)
class _Bird:
    file: ImageFile
    image: int
    keypoints: _Keypoints

    def parts(self) -> list[Part]:
        frame, bird = frame_of(self.file.path, self.file.box), self.keypoints.bird_boxes[self.image]
        visible = self.keypoints.visible[self.image]
        parts = (Part.within(frame, name, box_around(point, bird), point) for name, point in visible)
        return [part for part in parts if part]

    def mask(self) -> Image.Image:
        folder, name = self.keypoints.folder, Path(self.keypoints.images[self.image]).with_suffix(".png")
        for masks in (folder / "segmentations", folder.parent / "segmentations"):
            if (masks / name).is_file():
                return open_image(masks / name, self.file.box).convert("L")
        raise InputError(
            f"There is no mask {folder / 'segmentations' / name}. CUB's masks are a download of their own: "
            f"unpack segmentations.tgz in {folder}."
        )


def read_image_attributes(path: Path, catalog: Catalog) -> tuple[list[str], Array]:
    """The attributes' names, and each sample's values [N, A]. What its annotator could not see is NaN."""
    image, attribute, is_present, certainty = _answers(path)
    folder = path.absolute().parent.parent
    names, paths = _attribute_names(folder), _read_table(folder / "images.txt", str)
    if len(names) < attribute.max():
        raise InputError(f"{path} needs the attributes' names in attributes.txt, in or beside {folder}. {_RESTORE}")
    number_of = {Path(name).parts[-2:]: number for number, name in paths.items()}
    files = map(file_of, catalog.samples)
    numbers = np.array([number_of.get(file.path.parts[-2:], 0) if file else 0 for file in files])
    values, is_seen = np.full((max(*paths, image.max()) + 1, len(names)), np.nan, np.float32), certainty != _NOT_VISIBLE
    values[image[is_seen], attribute[is_seen] - 1] = is_present[is_seen]
    return names, values[numbers]


def _attribute_names(folder: Path) -> list[str]:
    places = (folder, folder / "attributes", folder.absolute().parent, folder.resolve().parent)
    path = next((place / "attributes.txt" for place in places if (place / "attributes.txt").is_file()), None)
    return list(_read_table(path, _as_phrase).values()) if path else []


def _as_phrase(attribute: str) -> str:
    """Words, for people and the text encoder: has_wing_color::blue becomes "wing color: blue"."""
    return attribute.removeprefix("has_").replace("::", ": ").replace("_", " ")


def _read_table(path: Path, parse: Callable[[str], T], images: dict[int, str] | None = None) -> dict[int, T]:
    """Lines of an id and a value. If `images` are given, each of them must have a line."""
    try:
        lines = path.read_text(encoding="utf-8-sig").splitlines()
    except (OSError, UnicodeDecodeError) as error:
        raise InputError(f"Cannot read {path} ({error}). {_RESTORE}") from error
    table = {}
    for number, line in enumerate(lines, start=1):
        if line.strip():
            try:
                key, value = line.strip().split(maxsplit=1)
                table[int(key)] = parse(value)
            except (KeyError, ValueError) as error:
                raise InputError(f"{path}, line {number}: cannot make sense of {line[:80]!r}. {_RESTORE}") from error
    if images and (missing := images.keys() - table.keys()):
        raise InputError(f"{path} has no line for image {min(missing)}, which images.txt lists. {_RESTORE}")
    return table


def _parse_box(text: str) -> Box:
    left, top, width, height = map(float, text.split())
    if not min(width, height) >= 1:
        raise ValueError("empty box")
    return left, top, left + width, top + height


def _read_attributes(path: Path, class_ids: list[int]) -> Array | None:
    """Row n of the file is class id n, in percent. Mirrors often leave the file out, and QPM trains without it."""
    if not path.is_file():
        return None
    try:
        return np.loadtxt(path, ndmin=2, encoding="utf-8-sig")[np.array(class_ids) - 1] / 100
    except (ValueError, IndexError) as error:
        raise InputError(f"{path} is not a table with a row for each class ({error}). {_RESTORE}") from error


def _answers(path: Path) -> Array:
    """[4, answers]: the image's number, the attribute's, whether it is present, and how certain that is."""
    try:
        # Some rows of the official file have a field too many, after these four.
        columns = np.loadtxt(path, np.int32, usecols=range(4), ndmin=2, encoding="utf-8-sig").T
        if columns[:2].min() < 1 or not np.isin(columns[2], (0, 1)).all():
            raise ValueError("a value is out of range")
    except (OSError, ValueError) as error:
        raise InputError(
            f"{path} is not a table of image, attribute, presence and certainty ({error}). {_RESTORE}"
        ) from error
    return columns


def _mean_answers(path: Path, labels: dict[int, int], n_classes: int) -> Array | None:
    """[C, A]: of the images in `labels` that show the part in question, the share that have the attribute."""
    if not path.is_file():
        return None
    image, attribute, is_present, certainty = _answers(path)
    images, index = np.unique(image, return_inverse=True)
    label = np.array([labels.get(number, -1) for number in images.tolist()])[index]
    counted = (label >= 0) & (certainty != _NOT_VISIBLE)
    cells = label[counted], attribute[counted] - 1
    yes, answers = np.zeros((2, n_classes, attribute.max()))
    np.add.at(yes, cells, is_present[counted].astype(float))
    np.add.at(answers, cells, 1.0)
    log.info("There are no class attributes, so they are the means of the training images' in %s.", path)
    return yes / np.maximum(answers, 1)
