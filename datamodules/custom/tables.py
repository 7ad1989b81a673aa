"""Tables with named columns, as spreadsheets save them."""

import csv
import io
import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path

from conceptlight.errors import InputError
from conceptlight.io.files import read_spreadsheet_text
from conceptlight.io.text import tidy_name

_MOST_TITLE_ROWS = 100


class Table:
    """The CSV file that the setting `key` names. Its header is the first row with all the `required` columns.

    Args:
        required: Each column's name, with the other headings that it may have.
    """

    def __init__(self, path: Path, key: str, required: Mapping[str, Sequence[str]]) -> None:
        self.path, self._key = path, key
        self._text = read_spreadsheet_text(path, key)
        for self._delimiter in ",;\t":
            for line, cells in islice(self._lines(), _MOST_TITLE_ROWS):
                self._header_line, self.header = line, cells
                if all(self._matches(name, *others) for name, others in required.items()):
                    self.columns = [self.column(name, *others) or 0 for name, others in required.items()]
                    return
        raise InputError(f"{path} needs a header with the columns {', '.join(required)}.")

    def column(self, *headings: str) -> int | None:
        """The place of the first of these headings that the table has."""
        matches = self._matches(*headings)
        if len(matches) > 1:
            raise InputError(f"{self.path} has two columns named {self.header[matches[0]]!r}. Rename one.")
        return matches[0] if matches else None

    def rows(self) -> Iterator[tuple[int, list[str]]]:
        """The number and the cells of each line that holds something, as many cells as the header has."""
        width = len(self.header)
        for line, cells in self._lines():
            if line > self._header_line and cells != self.header:  # Joined files repeat it.
                if any(self._holds_rows(cell) for cell in cells if "\n" in cell or "\r" in cell):
                    raise InputError(
                        f"{self.path}, before line {line}: a quote is opened, and takes in the rows after it. "
                        "Close or remove it."
                    )
                if any(cells[width:]):
                    raise InputError(
                        f"{self.path}, line {line} has more cells than the header. "
                        f"Put quotes around a value with {self._delimiter!r} in it."
                    )
                yield line, cells + [""] * (width - len(cells))

    def _holds_rows(self, cell: str) -> bool:
        return any(text.count(self._delimiter) >= len(self.header) - 1 for text in cell.splitlines()[1:])

    def _matches(self, *headings: str) -> list[int]:
        own = [_plain(cell) for cell in self.header]
        heading = next((each for each in map(_plain, headings) if each in own), None)
        return [place for place, each in enumerate(own) if each == heading]

    def _lines(self) -> Iterator[tuple[int, list[str]]]:
        reader = csv.reader(io.StringIO(self._text, newline=""), delimiter=self._delimiter, skipinitialspace=True)
        try:
            for cells in reader:
                if any(cells := [cell.strip().strip("\u200b\ufeff") for cell in cells]):
                    yield reader.line_num, cells
        except csv.Error as error:
            raise InputError(f"{self.path} is not a CSV file ({error}). Check {self._key}.") from error


def _plain(heading: str) -> str:
    return re.sub(r"[\s_-]+", "", tidy_name(heading).casefold())
