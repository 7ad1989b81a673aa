"""Tables with named columns, as spreadsheets save them."""

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Self

from conceptlight.errors import InputError
from conceptlight.io.limits import SMALL
from conceptlight.io.table_rows import Row, Rows, read_rows
from conceptlight.io.text import tidy_name


class Table:
    """The rows under a `header`. Whatever stands above that is a title.

    Attributes:
        columns: The places of the columns that `read` required.
    """

    def __init__(self, rows: Rows, header: Row) -> None:
        self.path, self._rows, self.columns = rows.path, rows, list[int]()
        self._header_line, self.header = header

    @classmethod
    def read(cls, path: Path, key: str, required: Mapping[str, Sequence[str]], most_bytes: int = SMALL) -> Self:
        """The file that the setting `key` names. Its header is the first row with all the `required` columns.

        A file that holds nothing is a table with no rows.

        Args:
            required: Each column's name, with the other headings that it may have.
        """
        wanted = [{plain(each) for each in (name, *others)} for name, others in required.items()]

        def header_in(first: list[Row]) -> Row | None:
            return next((row for row in first if all(each & set(map(plain, row[1])) for each in wanted)), None)

        rows = read_rows(path, key, lambda first: (bool(header_in(first)),), most_bytes=most_bytes)
        if not (header := header_in(rows.first())) and any(rows):
            raise InputError(f"{path} needs a header with the columns {', '.join(required)}.")
        table = cls(rows, header or (0, list(required)))
        table.columns = [table.column(name, *others) or 0 for name, others in required.items()]
        return table

    def column(self, *headings: str) -> int | None:
        """The place of the first of these headings that the table has."""
        own = [plain(cell) for cell in self.header]
        if (heading := next((each for each in map(plain, headings) if each in own), None)) is None:
            return None
        if own.count(heading) > 1:
            raise InputError(f"{self.path} has two columns named {self.header[own.index(heading)]!r}. Rename one.")
        return own.index(heading)

    def rows(self) -> Iterator[Row]:
        """The number and the cells of each line that holds something, as many cells as the header has."""
        width, before = len(self.header), self._header_line
        for line, cells in self._rows:
            if line > self._header_line and cells != self.header:  # Joined files repeat it.
                if line > before + 1 and any(map(self._holds_rows, cells)):
                    raise InputError(
                        f"{self.path}, before line {line}: a quote is opened, and takes in the rows after it. "
                        "Close or remove it."
                    )
                if any(cells[width:]):
                    quotes = f"Put quotes around a value with {self._rows.separator!r} in it."
                    remedy = quotes if self._rows.separator else "Give each column a heading."
                    raise InputError(f"{self.path}, line {line} has more cells than the header. {remedy}")
                yield line, cells if len(cells) == width else (cells + [""] * width)[:width]
            before = line

    def _holds_rows(self, cell: str) -> bool:
        separator = self._rows.separator
        return bool(separator) and any(text.count(separator) >= len(self.header) - 1 for text in cell.splitlines()[1:])


def plain(heading: str) -> str:
    """
    >>> plain("File_Name") == plain("file name")
    True
    """
    return re.sub(r"[\s_-]+", "", tidy_name(heading).casefold())
