"""Numbers as people type them, with a point or a comma before the decimals and anything between the thousands."""

import math
import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

from conceptlight.errors import InputError

_GROUPING = {".": ", '\u2019", ",": ". '\u2019"}
"""For each decimal mark, what may stand between the thousands."""


@dataclass(frozen=True)
class Notation:
    """How one file writes its numbers. Only they can tell whether its 1,355 is 1355 or 1.355.

    >>> [Notation.of(cells).read("1,355", "line 2") for cells in (["15.5"], ["15,5"])]
    [1355.0, 1.355]

    Attributes:
        decimal_marks: Those of the numbers that can be read in one way only.
        most: No number of the file can be larger.
    """

    decimal_marks: frozenset[str]
    most: float

    @classmethod
    def of(cls, cells: Iterable[str], most: float = math.inf) -> Self:
        readings = (_readings(cell, most) for cell in cells)
        return cls(frozenset(mark for own in readings if len(own) == 1 for mark in own), most)

    def read(self, cell: str, place: str) -> float:
        """`place` names the file and the line in a message."""
        readings = _readings(cell, self.most)
        if not readings:
            raise InputError(f"{place}: {cell[:40]!r} is not a number. Write it as in 1355 or 15.5.")
        if len(values := set(readings.values())) == 1:
            return values.pop()
        if len(self.decimal_marks) == 1:
            return readings[next(iter(self.decimal_marks))]
        small, large = sorted(values, key=abs)
        raise InputError(
            f"{place}: {cell!r} may mean {large:.0f} or {small:g}, and the file's other numbers do not settle it. "
            f"Write {large:.0f} or {small:.4f}."
        )


def _readings(cell: str, most: float) -> dict[str, float]:
    """The cell's value under each decimal mark that gives it one. Of two, one above `most` is dropped."""
    text, readings = unicodedata.normalize("NFKC", cell).replace("\u2212", "-"), {}
    for mark, grouping in _GROUPING.items():
        whole = rf"\d*|[1-9]\d{{0,2}}(?P<gap>[{grouping}])\d{{3}}(?:(?P=gap)\d{{3}})*"
        if re.fullmatch(rf"[+-]?(?=[{mark}]?\d)(?:{whole})(?:[{mark}]\d*)?(?:[eE][+-]?\d{{1,2}})?", text):
            readings[mark] = float(re.sub(f"[{grouping}]", "", text).replace(mark, "."))
    return {mark: value for mark, value in readings.items() if abs(value) <= most} or readings
