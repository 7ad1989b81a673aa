"""Reading an image-caption file: Conceptual Captions' TSV, or a table with a header."""

import logging
import os
import random
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import NamedTuple

from conceptlight.concept_sets.replies import one_line
from conceptlight.errors import InputError, require_at_least
from conceptlight.io.images import has_image_name
from conceptlight.io.limits import MOST_CAPTION_BYTES
from conceptlight.io.table_rows import Row, read_rows
from conceptlight.io.tables import plain

log = logging.getLogger("conceptlight")

_CAPTION_HEADINGS = ("caption", "captions", "text", "description", "title")
_IMAGE_HEADINGS = ("path", "filepath", "imagepath", "image", "file", "filename", "imagefile", "url", "imageurl")
_MOST_TITLE_ROWS = 20
_LAYOUT = (
    "It needs a header with the column caption and perhaps image, or else lines of a caption, a tab and the image."
)


class Caption(NamedTuple):
    """`image` is None where the file names none, or gives a web address."""

    text: str
    image: Path | None


class _Layout(NamedTuple):
    header: Row
    """Line 0 if there is none."""
    caption: int
    image: int | None

    @property
    def fit(self) -> tuple[int, int]:
        """A title can look like a header, but has fewer columns."""
        return self.image is not None, sum(map(bool, self.header[1]))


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
    rows = read_rows(path, "captions.file", _fit, most_bytes=MOST_CAPTION_BYTES, prose=True)
    first = rows.first()
    if not (layout := _headed(first) or _bare(first)):
        raise InputError(f"Cannot find the captions in {path}. {_LAYOUT}")
    (header_line, header), n_empty = layout.header, 0
    for line, cells in rows:
        if line <= header_line or cells == header:  # Joined files repeat it.
            continue
        if not rows.separator:  # A workbook leaves out the empty cells at the end of a row.
            cells = cells + [""] * len(header)
        if any(cells[len(header) :]) or len(cells) <= max(layout.caption, layout.image or 0):
            remedy = "tabs and line breaks out of the captions" if rows.separator == "\t" else "each caption in quotes"
            raise InputError(f"{path}, line {line} does not have {len(header)} cells. Keep {remedy}.")
        if cells[layout.caption]:
            yield line, cells[layout.caption], "" if layout.image is None else cells[layout.image]
        else:
            n_empty += 1
    if n_empty:
        log.warning("%s: left out %d rows whose caption is empty.", path, n_empty)


def _fit(first: list[Row]) -> tuple[int, ...]:
    layout = _headed(first)
    return (2, *layout.fit) if layout else (bool(_bare(first)), len(first))


def _headed(first: list[Row]) -> _Layout | None:
    layouts = []
    for line, cells in first[:_MOST_TITLE_ROWS]:
        own = list(map(plain, cells))
        caption, image = (
            next((own.index(name) for name in names if name in own), None)
            for names in (_CAPTION_HEADINGS, _IMAGE_HEADINGS)
        )
        if caption is not None and not any(map(_is_image, cells)):
            layouts.append(_Layout((line, cells), caption, image))
    return max(layouts, key=lambda layout: layout.fit, default=None)


def _bare(first: list[Row]) -> _Layout | None:
    cells = first[0][1] if first else []
    images = [column for column, cell in enumerate(cells) if _is_image(cell)]
    is_pair = sum(map(bool, cells)) == 2 and not any(cells[2:])
    return _Layout((0, ["", ""]), 1 - images[-1], images[-1]) if is_pair and images else None


def _is_image(cell: str) -> bool:
    return "://" in cell or has_image_name(cell)
