"""Reading an image-caption file: Conceptual Captions' TSV, or a table with a header."""

import csv
import logging
import os
import random
import re
from collections.abc import Collection, Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from conceptlight.concept_sets.replies import one_line
from conceptlight.errors import InputError, require_at_least
from conceptlight.io.files import read_spreadsheet_text
from conceptlight.io.images import has_image_name

log = logging.getLogger("conceptlight")

_CAPTION_HEADINGS = ("caption", "captions", "text", "description", "title")
_IMAGE_HEADINGS = ("path", "filepath", "imagepath", "image", "file", "filename", "imagefile", "url", "imageurl")
_MOST_TITLE_ROWS = 20
_LAYOUT = (
    "It needs a header with the column caption and perhaps image, or else lines of a caption, a tab and the image."
)

Row = tuple[int, list[str]]


class Caption(NamedTuple):
    """`image` is None where the file names none, or gives a web address."""

    text: str
    image: Path | None


class _Layout(NamedTuple):
    delimiter: str
    header: Row
    """Line 0 if there is none."""
    caption: int
    image: int | None


def read_captions(
    path: str | os.PathLike[str], limit: int = 1000, seed: int = 0, *, leave_out: Collection[Path] = ()
) -> list[Caption]:
    """At most `limit` random rows, in the file's order. Images' paths start from the file's folder.

    Args:
        leave_out: Images whose rows must not be used, such as those held out for testing.
    """
    require_at_least(1, {"captions.limit": limit})
    path = Path(path).expanduser()
    rng, sample, count = random.Random(seed), list[tuple[int, str, str]](), 0
    banned, n_banned = {file.resolve() for file in leave_out}, 0
    for row in _entries(path):
        if banned and (image := _image(path, row[2])) and image.resolve() in banned:
            n_banned += 1
            continue
        count += 1
        if len(sample) < limit:
            sample.append(row)
        elif (place := rng.randrange(count)) < limit:  # Each row so far is as likely to be in the sample.
            sample[place] = row
    if n_banned:
        log.info("%s: left out %d captions of images that are not for training.", path, n_banned)
    if not sample:
        raise InputError(f"{path} has no caption to use. {_LAYOUT}")
    if count > limit:
        log.info("%s: using %d random captions of %d. captions.limit sets how many.", path, limit, count)
    return [Caption(one_line(text), _image(path, image)) for _, text, image in sorted(sample)]


def _image(path: Path, cell: str) -> Path | None:
    return path.parent / cell.replace("\\", "/") if cell and "://" not in cell else None


def _entries(path: Path) -> Iterator[tuple[int, str, str]]:
    """The line, the caption and the image of each row."""
    text = read_spreadsheet_text(path, "captions.file")
    if "\0" in text:
        raise InputError(f"{path} is not UTF-8 text. Save it as CSV UTF-8.")
    layout = _layout_of(path, text)
    (header_line, header), n_empty = layout.header, 0
    for line, cells in _rows(path, text, layout.delimiter):
        if line <= header_line or cells == header:  # Joined files repeat it.
            continue
        if any(cells[len(header) :]) or len(cells) <= max(layout.caption, layout.image or 0):
            remedy = (
                "tabs and line breaks out of the captions" if layout.delimiter == "\t" else "each caption in quotes"
            )
            raise InputError(f"{path}, line {line} does not have {len(header)} cells. Keep {remedy}.")
        if cells[layout.caption]:
            yield line, cells[layout.caption], "" if layout.image is None else cells[layout.image]
        else:
            n_empty += 1
    if n_empty:
        log.warning("%s: left out %d rows whose caption is empty.", path, n_empty)


def _layout_of(path: Path, text: str) -> _Layout:
    headed = []
    for delimiter in ",;\t":
        for line, cells in islice(_rows(path, text, delimiter, strict=False), _MOST_TITLE_ROWS):
            plain = [re.sub(r"[\s_-]+", "", cell.casefold()) for cell in cells]
            caption, image = (
                next((plain.index(name) for name in names if name in plain), None)
                for names in (_CAPTION_HEADINGS, _IMAGE_HEADINGS)
            )
            if caption is not None and not any(map(_is_image, cells)):
                headed.append(_Layout(delimiter, (line, cells), caption, image))
    if headed:  # A title can look like a header, but has fewer columns.
        return max(headed, key=lambda layout: (layout.image is not None, sum(map(bool, layout.header[1]))))
    _, first = next(_rows(path, text, "\t"), (0, []))
    images = [column for column, cell in enumerate(first) if _is_image(cell)]
    if sum(map(bool, first)) != 2 or any(first[2:]) or not images:
        raise InputError(f"Cannot find the captions in {path}. {_LAYOUT}")
    return _Layout("\t", (0, ["", ""]), 1 - images[-1], images[-1])


def _is_image(cell: str) -> bool:
    return "://" in cell or has_image_name(cell)


def _rows(path: Path, text: str, delimiter: str, *, strict: bool = True) -> Iterator[Row]:
    lines = (match[0] for match in re.finditer(r"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+", text))  # CC3M has 3 million.
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)
    rows = enumerate(map(_tab_cells, lines), 1) if delimiter == "\t" else ((reader.line_num, row) for row in reader)
    try:
        for line, cells in rows:
            if any(cells := [cell.strip().strip("\u200b\ufeff") for cell in cells]):
                yield line, cells
    except csv.Error as error:
        if strict:
            raise InputError(
                f"{path}, by line {reader.line_num}: a quote is out of place ({error}). Mend it."
            ) from error


def _tab_cells(line: str) -> list[str]:
    """In Conceptual Captions a quote is a character like any other, so only those around a whole cell are removed."""
    cells = line.rstrip("\r\n").split("\t")
    if '"' not in line:
        return cells
    return [cell[1:-1].replace('""', '"') if re.fullmatch(r'"(?:[^"]|"")*"', cell) else cell for cell in cells]
