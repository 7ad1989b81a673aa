"""One table that names images: where its header is, and which of its columns holds the paths."""

import os
import re
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from conceptlight.errors import InputError, some_of
from conceptlight.io.images import has_image_name
from conceptlight.io.limits import LARGE
from conceptlight.io.table_rows import Row, read_rows
from conceptlight.io.tables import Table, plain
from datamodules.custom.cells import LABEL_HEADINGS, Cells
from datamodules.custom.label_columns import Labels, label_options
from datamodules.custom.masks import is_flat, is_named_like_a_mask
from datamodules.custom.named_files import Locate, NamedFiles
from datamodules.custom.reading_settings import Hints
from datamodules.custom.split_columns import splits_in

PATH_HEADINGS = ("path", "file path", "image path", "file name", "file", "image")

_SAMPLED = 300


class NamesNoImagesError(InputError):
    """The file is some other table."""


class _Paths(NamedTuple):
    """A column that may hold the paths. `files` are those that its first cells name."""

    header: Row
    place: int
    files: list[str]
    rank: tuple[bool, ...]


class LabelTable:
    """Its paths start at the root or at its own folder. One that was `found` in the root tries its own folder first.

    Attributes:
        own_split: That which its name gives a table that was found, as train_labels.csv, or else a folder above it.
    """

    def __init__(
        self, path: Path, files: NamedFiles, hints: Hints, *, found: bool, most_bytes: int = LARGE, key: str = ""
    ) -> None:
        self.path, self._files, self._hints, self._found = path, files, hints, found
        self._starts = list(dict.fromkeys([files.root, os.path.normpath(path.parent)][:: -1 if found else 1]))
        *folders, name = Path(os.path.relpath(path, files.root)).with_suffix("").parts if found else [""]
        named = hints.split_of(name, loosely=True), *map(hints.split_of, reversed(folders))
        self.own_split = next(filter(None, named), "")
        separators = ",;\t| " if path.suffix.lower() == ".txt" else ",;\t|"
        rows = read_rows(path, key or f"{hints.key}.labels", self._fit, most_bytes=most_bytes, separators=separators)
        if not (columns := self._path_columns(rows.first())):
            raise NamesNoImagesError(self._why_no_paths(rows.first()))
        best, *others = columns
        self.table, self.path_place = Table(rows, best.header), best.place
        self._rivals = [each.place for each in others if each.rank == best.rank and each.files != best.files]
        self._taken = [each.place for each in columns if each is best or len(each.files) >= 0.9 * len(best.files)]

    @cached_property
    def cells(self) -> Cells:
        if self._rivals:
            headings = some_of([repr(self.table.header[place]) for place in (self.path_place, *self._rivals)])
            raise InputError(
                f"{self.path} has several columns that name images: {headings}. "
                f"Name one with --{self._hints.key}.columns.path."
            )
        return Cells(self.table, self._taken, self._hints)

    @cached_property
    def splits(self) -> tuple[list[int], list[str]]:
        return splits_in(self.cells)

    @cached_property
    def options(self) -> list[Labels]:
        return label_options(self.cells, self.splits[0], found=self._found)

    @property
    def names(self) -> list[str]:
        """The cells that name the images."""
        return self.cells.columns[self.path_place]

    @property
    def is_a_list(self) -> bool:
        """Of nothing but the images of one split."""
        return bool(self.own_split) and len(self.table.header) == 1

    @cached_property
    def sample(self) -> list[str]:
        return [name for name in self.names[:: len(self.names) // _SAMPLED + 1] if name]

    @cached_property
    def locate(self) -> Locate:
        return self._files.locator(self._starts, self.sample)

    def place(self, row: int) -> str:
        return f"{self.path}, line {self.cells.lines[row]}"

    def _fit(self, first: list[Row]) -> tuple[int, ...]:
        best = next(iter(self._path_columns(first)), None)
        return (1, len(best.files), sum(map(bool, best.header[1]))) if best else (0, _width(first))

    def _path_columns(self, first: list[Row]) -> list[_Paths]:
        """The likeliest first."""
        if _width(first) < 2 and not self.own_split:  # train.txt may list nothing but the images of its split.
            return []
        told, headed = self._hints.columns.path, None
        for at, row in enumerate(first):
            own = list(map(plain, row[1]))
            place = next(
                (own.index(each) for each in map(plain, [told] if told else PATH_HEADINGS) if each in own), None
            )
            if place is not None and len(own) > 1 and (told or set(own) & set(map(plain, LABEL_HEADINGS))):
                cells = _column(first[at + 1 :], place)
                direct = [cell for cell in cells if any(self._files.is_at(start, cell) for start in self._starts)]
                headed = _Paths(row, place, direct, ())
                if told or 2 * len(direct) > len(cells):  # Nothing else in the folder need be looked at.
                    return [headed]
                break
        if told:
            return []
        columns = [each for place in range(_width(first)) if (each := self._as_paths(first, place))]
        columns.sort(key=lambda each: (each.rank, len(each.files)), reverse=True)
        return [headed] if headed and not any(each.files for each in columns) else columns

    def _as_paths(self, first: list[Row], place: int) -> _Paths | None:
        cells = _column(first, place)
        files = {cell: file for cell in dict.fromkeys(cells) if cell and (file := self._file_of(cell))}
        look_so = [cell for cell in cells if has_image_name(cell.partition("?")[0])]
        # A label, such as 0 and 1 beside 0.png and 1.png, may name a few files by chance.
        are_numbers = all(re.fullmatch(r"[\d.]+", cell) for cell in files)
        is_by_chance = 2 * len(files) < len(cells) - 2 if are_numbers else 4 * len(files) < len(set(cells)) - 2
        is_by_chance |= 2 * len(set(cells)) < len(cells)
        if 2 * len(look_so) < len(cells) - cells.count("") - 1 or not look_so:
            if not files or is_by_chance:
                return None
            look_so = []
        start = next(at for at, cell in enumerate(cells) if cell in files or cell in look_so[:1])
        while start and cells[start - 1] and _is_like_the_rest(first, start - 1, place):
            start -= 1  # Its file is missing.
        width = max(len(row[1]) for row in first[start:])
        has_header = start and sum(map(bool, first[start - 1][1][1:]))
        header = first[start - 1] if has_header else (first[start][0] - 1, [f"column {n + 1}" for n in range(width)])
        (heading,) = _column([header], place)
        are_masks = is_named_like_a_mask(heading) or (files and all(map(is_flat, list(files.values())[:2])))
        is_counter = cells[start:] in ([str(n + one) for n in range(len(cells) - start)] for one in (0, 1))
        is_headed = bool(re.search("path|file|image|img|photo|picture", heading.casefold()))
        rank = 2 * len(files) >= len(set(cells[start:])), bool(files), not are_masks, bool(look_so), is_headed
        return _Paths(header, place, list(files.values()), (*rank, bool(heading), not is_counter))

    def _file_of(self, cell: str) -> str | None:
        if paths := self._files.named(cell)[1]:
            return paths[0]
        may_lie_outside = "/" in cell or "\\" in cell or has_image_name(cell)
        starts = (start for start in self._starts if may_lie_outside and self._files.is_at(start, cell))
        return next((self._files.at(start, cell) for start in starts), None)

    def _why_no_paths(self, first: Sequence[Row]) -> str:
        key, told = self._hints.key, self._hints.columns.path
        start = some_of([repr(cell[:40]) for cell in max((cells for _, cells in first[:5]), key=len, default=[])], 8)
        if told:
            return f"{key}.columns.path: {self.path} has no column {told!r}. It begins with {start or 'nothing'}."
        example = f"such as {self._files.images[0]}" if self._files.images else "which holds none"
        return (
            f"No column of {self.path} names the images under {self._files.root}, {example}. It begins with "
            f"{start or 'nothing'}, and needs a column of file names and one of labels. Check {key}.root."
        )


def _is_like_the_rest(rows: Sequence[Row], at: int, place: int) -> bool:
    """Whether the row is no header: a cell recurs below, and it has a number for a name or a header above it."""
    own, below = rows[at][1], [row for row in rows[at + 1 :] if row[1] != rows[at][1]]
    recurs = any(cell and cell in _column(below, column) for column, cell in enumerate(own))
    is_numbered, has_header = re.search(r"\d\d", own[place]), at and sum(map(bool, rows[at - 1][1])) >= len(own)
    return bool(recurs + bool(is_numbered) + bool(has_header) > 1)


def _width(rows: Sequence[Row]) -> int:
    return max((len(cells) for _, cells in rows), default=0)


def _column(rows: Sequence[Row], place: int) -> list[str]:
    return [cells[place] if place < len(cells) else "" for _, cells in rows]
