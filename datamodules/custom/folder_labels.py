"""What users can add to a folder of their own images: masks, and keypoints on a few of them."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from PIL import Image

from conceptlight.errors import InputError, did_you_mean
from conceptlight.io.images import open_image, upright_size
from conceptlight.io.limits import LARGE
from conceptlight.io.tables import Table
from conceptlight.io.text import as_meant, tidy_name
from conceptlight.io.typed_numbers import Notation
from conceptlight.parts.marks import Part, Point, box_around

Keypoint = tuple[str, Point]

_LONGEST_SIDE = 65_535  # JPEG's limit, in pixels.


@dataclass(frozen=True, slots=True)
class FolderAnnotation:
    image: Path
    mask_file: Path | None
    keypoints: Sequence[Keypoint]
    """In pixels of the upright image."""

    def parts(self) -> list[Part]:
        if not self.keypoints:
            return []
        frame, parts = (0, 0, *upright_size(self.image)), []
        for name, point in self.keypoints:
            if (part := Part.within(frame, name, box_around(point, frame), point)) is None:
                raise InputError(
                    f"data.keypoints puts {name!r} at {point}, outside {self.image}. Give pixels from the top left."
                )
            parts.append(part)
        return parts

    def mask(self) -> Image.Image:
        if self.mask_file is None:
            raise InputError(
                "data.shortcut needs a mask of the object in every image. Name their folder as data.masks."
            )
        if not self.mask_file.is_file():
            raise InputError(f"There is no mask {self.mask_file}. data.masks needs a PNG at the place of each image.")
        mask = open_image(self.mask_file).convert("L")
        return mask.point(lambda value: 255 * value) if mask.getextrema() == (0, 1) else mask


def read_keypoints(path: Path, images: Collection[str]) -> dict[str, list[Keypoint]]:
    """A table's keypoints under each of `images`, which are paths from the data's root with forward slashes."""
    table = Table.read(path, "data.keypoints", dict.fromkeys(("image", "part", "x", "y"), ()), LARGE)
    known = {_spelling(image): image for image in images}
    # A part with neither x nor y is out of sight.
    rows = [(line, cells) for line, cells in table.rows() if any(cells[column] for column in table.columns[2:])]
    keypoints = defaultdict(list)
    if not rows:
        raise InputError(
            f"{path} lists no keypoint. Give an image, a part, x and y in each row, or unset data.keypoints."
        )
    _refuse_split_numbers(table, rows)
    notation = Notation.of([cells[column] for _, cells in rows for column in table.columns[2:]], _LONGEST_SIDE)
    for line, cells in rows:
        image, part, *numbers = (as_meant(cells[column]) for column in table.columns)
        if not part or not all(numbers):
            raise InputError(f"{path}, line {line}: give an image, a part's name, and its x and y in pixels.")
        x, y = (notation.read(number, f"{path}, line {line}") for number in numbers)
        if _spelling(image) not in known:
            hint = did_you_mean(image, images) or " Give its path from data.root."
            raise InputError(f"{path}, line {line}: there is no image {image!r}.{hint}")
        keypoints[known[_spelling(image)]].append((part_name(part), (x, y)))
    if keypoints and all(max(point) <= 1 for own in keypoints.values() for _, point in own):
        raise InputError(f"{path} has no x or y above 1. Give them in pixels, not as shares of the image.")
    return dict(keypoints)


def _refuse_split_numbers(table: Table, rows: Sequence[tuple[int, list[str]]]) -> None:
    """Without quotes, 1,355 is two cells. The row is then too long, unless it has an empty column to spill into."""
    first, after = min(table.columns[2:]), max(table.columns[2:]) + 1
    spilt = [(line, cells) for line, cells in rows if after < len(cells) and re.fullmatch(r"\d[\d.]*", cells[after])]
    split = [(line, re.search(r"(?<![\d.])[1-9],\d{3}\b", ",".join(cells[first : after + 1]))) for line, cells in spilt]
    if split and all(number for _, number in split):  # Otherwise that column is one of numbers.
        line, number = split[0]
        assert number
        raise InputError(
            f"{table.path}, line {line}: {number[0]!r} may be one number or two. If it is one, write "
            f"{number[0].replace(',', '')}. If it is two, remove the column {table.header[after]!r}, which is not read."
        )


def part_name(cell: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", cell).casefold().split()).removesuffix(".")


def _spelling(path: str) -> str:
    """The same for a path as Windows writes it, and with its accents as macOS stores them."""
    return tidy_name(str(PurePosixPath(path.replace("\\", "/"))))
