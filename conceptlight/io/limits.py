"""How much of a user's input is read. Each limit lies above what people bring; `docs/reference/data.md` states them."""

import math
from pathlib import Path

from conceptlight.errors import InputError

SMALL = 50_000_000
"""The most bytes of a table with a row for each class or concept."""
LARGE = 1_000_000_000
"""The most bytes of a table with a row for each image."""
MOST_CAPTION_BYTES = 4_000_000_000
"""Conceptual 12M has 2.6 billion."""
MOST_PARSED_BYTES = 250_000_000
"""Of JSON, XML and an unpacked workbook, which take many times their size in memory."""
MOST_ROW_CHARACTERS = 10_000_000
"""Of CSV and TSV. A header of 50,000 concepts has about 2 million."""
MOST_NESTING = 50
"""Of a file's lists and objects, and of folders."""
MOST_CLASSES = 50_000
"""The whole of ImageNet has 21,841."""


def require_few_classes(count: int, source: Path | str) -> None:
    if count > MOST_CLASSES:
        raise InputError(
            f"{source} has more than {MOST_CLASSES:,} classes, which is the limit. "
            "Check that it names classes, and not single images."
        )


def require_size(path: Path, size: int, most: int, state: str = "") -> None:
    if size > most:
        raise InputError(
            f"{path} has {math.ceil(size / 1e6):,} MB{state}, and the limit for this kind of file is "
            f"{most / 1e6:,.0f} MB. Check that it is the right file, or keep only the rows and columns that are needed."
        )
