"""A label table by columns, and what a cell says however it is spelt."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Sequence
from functools import cache

from conceptlight.errors import InputError, did_you_mean, some_of
from conceptlight.io.limits import require_few_classes
from conceptlight.io.tables import Table
from datamodules.custom.reading_settings import Hints
from datamodules.custom.subjects import names_a_subject

LABEL_HEADINGS = ("label", "class name", "class", "category")
"""These settle it, in this order."""

_FLAGS = dict.fromkeys(("", "0", "no", "n", "false", "f"), False)
_FLAGS |= dict.fromkeys(("1", "yes", "y", "true", "t", "x"), True)


class Cells:
    """
    Attributes:
        values: The distinct cells of each column, but for those that are `taken`, such as that of the paths.
        flags: The columns that say only yes and no.
    """

    def __init__(self, table: Table, taken: Collection[int], hints: Hints) -> None:
        self.table, self.header, self.hints = table, table.header, hints
        self.lines, self.columns = list[int](), [list[str]() for _ in table.header]
        told, others = hints.columns.label, [place for place in range(len(table.header)) if place not in taken]
        label = table.column(*[told] if isinstance(told, str) else told or LABEL_HEADINGS)
        if label is None and len(others) == 1 and not names_a_subject(table.header[others[0]]):
            label = others[0]
        classes, shared = set[str](), dict[str, str]()
        for line, cells in table.rows():
            if label is not None:
                classes.add(cells[label])
                require_few_classes(len(classes), table.path)  # Before the rest takes time and memory.
            self.lines.append(line)
            for column, cell in zip(self.columns, cells, strict=True):
                column.append(shared.setdefault(cell, cell) if len(shared) < 100_000 else shared.get(cell, cell))
        self.values = {place: set(self.columns[place]) for place in others}
        self.flags = {
            place: list(map(cache(as_flag), self.columns[place]))
            for place, own in self.values.items()
            if len(own) <= 8 and own != {""} and None not in map(as_flag, own)
        }

    def place_of(self, heading: str, key: str) -> int:
        if (place := self.table.column(heading)) is None:
            hint = did_you_mean(heading, self.header) or f" Its columns are {some_of(self.header, 12)}."
            raise InputError(f"{self.hints.key}.{key}: {self.table.path} has no column {heading!r}.{hint}")
        return place

    def headings(self, places: Sequence[int]) -> str:
        return some_of([repr(self.header[place]) for place in places])

    def are_one_hot(self, places: Sequence[int], least_share: float = 1) -> bool:
        counts = Counter(sum(map(bool, row)) for row in zip(*(self.flags[place] for place in places), strict=True))
        # Rows with none may be test images. Two unrelated flags have one set in at most two thirds of the others.
        return len(places) > 1 and counts[1] >= max(least_share * (len(self.lines) - counts[0]), counts[0])

    def why_no_flag(self, place: int) -> str:
        row, cell = next(each for each in enumerate(self.columns[place]) if as_flag(each[1]) is None)
        return f"{self.table.path}, line {self.lines[row]}: {self.header[place]} must be 1 or 0, not {cell[:40]!r}."


def as_whole(cell: str) -> str:
    """pandas writes 1 as 1.0 in a column that once had a gap. 1.000 may be a thousand."""
    if re.fullmatch(r"-?\d(\.\d+)?[eE]\+0\d", cell) and float(cell).is_integer():  # As NumPy writes it.
        return str(int(float(cell)))
    return re.sub(r"^(-?\d+)[.,](0{1,2}|0{4,})$", r"\1", cell)


def is_whole(cell: str) -> bool:
    return as_whole(cell).removeprefix("-").isdigit()


def as_flag(cell: str) -> bool | None:
    return _FLAGS.get(re.sub(r"[.,]0+$", "", as_whole(unicodedata.normalize("NFKC", cell))).casefold())
