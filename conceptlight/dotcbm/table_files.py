"""Reading a user's table of classes and concepts, as a spreadsheet saves it or as JSON lists."""

import logging
import math
import re
import unicodedata
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from conceptlight.arrays import Array
from conceptlight.errors import InputError
from conceptlight.io.limits import MOST_CLASSES, require_few_classes
from conceptlight.io.table_rows import FIRST_ROWS, Row, read_json, read_rows
from conceptlight.io.text import as_meant

log = logging.getLogger("conceptlight")

_WORDS = {"yes": 1.0, "y": 1.0, "true": 1.0, "no": 0.0, "n": 0.0, "false": 0.0}
_CLASS_HEADINGS = ("", "class", "label", "name")
_LAYOUT = (
    "It needs a header of concepts, then a row for each class: its name, and a value from 0 to 1 for each concept."
)


@dataclass(frozen=True, eq=False)
class Table:
    """As the file has it. `values` is [classes, concepts], from 0 to 1."""

    classes: list[str]
    concepts: list[str]
    values: Array


def loosely(name: str) -> str:
    """What is left of a name without letter case, spaces and underscores.

    >>> loosely(" Blue_Jay") == loosely("blue jay")
    True
    """
    return re.sub(r"[\s_\u200b\ufeff]+", "", unicodedata.normalize("NFKC", name).casefold())


def unnumbered(name: str) -> str:
    """`loosely`, and without a number such as CUB's "001."."""
    return loosely(re.sub(r"^\d+\.", "", name))


def read_table(path: Path, class_names: Collection[str], key: str = "concept_set.table") -> Table:
    """`class_names` only help to find the separator, and to tell the header from a title above it."""
    if path.suffix.lower() == ".json" and not _holds_rows(content := read_json(path, key)):
        return _from_lists(path, content)
    known = {spell(name) for name in class_names for spell in (loosely, unnumbered)}

    def fit_of(rows: Sequence[Row]) -> tuple[int, int]:
        return sum(_is_of_a_class(row, known) for row in _tidied(rows)), sum(map(_n_values, rows))

    # Semicolons come first: with decimal commas and one concept, either reading has a value a row.
    rows = list(islice(read_rows(path, key, fit_of, separators=";\t,"), MOST_CLASSES + FIRST_ROWS))
    require_few_classes(len(rows) - FIRST_ROWS + 1, path)
    return _from_rows(path, _tidied(rows), known)


def _holds_rows(content: Any) -> bool:
    return isinstance(content, list) and bool(content)


def _tidied(rows: Sequence[Row]) -> list[Row]:
    tidy = cache(lambda cell: " ".join(as_meant(cell).split()))
    return [(line, list(map(tidy, cells))) for line, cells in rows]


@lru_cache(maxsize=4096)
def value_of(cell: str) -> float | None:
    """A number, a percentage, yes or no."""
    try:
        value = (
            _WORDS[cell.casefold()] if cell.casefold() in _WORDS else float(cell.replace(",", ".").removesuffix("%"))
        )
    except ValueError:
        return None
    return None if math.isnan(value) else value / 100 if cell.endswith("%") else value


def _n_values(row: Row) -> int:
    return sum(value_of(cell) is not None for cell in row[1][1:])


def _is_of_a_class(row: Row, known: set[str]) -> bool:
    return loosely(next(filter(None, row[1]))) in known


def _from_rows(path: Path, rows: Sequence[Row], known: set[str]) -> Table:
    def is_body(row: Row) -> bool:
        return 2 * _n_values(row) >= max(sum(map(bool, row[1][1:])), 1)

    # The header is the nearest row of words above the classes. Whatever stands above that is a title.
    of_classes = [i for i, row in enumerate(rows) if i and _is_of_a_class(row, known)]
    start = next(iter(of_classes or [i for i, row in enumerate(rows) if is_body(row)][-1:]), 0)
    header_at = next((i for i in reversed(range(start)) if not is_body(rows[i])), None)
    if header_at is None and of_classes and loosely(rows[start - 1][1][0]) in _CLASS_HEADINGS:
        header_at = start - 1  # Its concepts are named like values, as in "class,1,2".
    if header_at is None:
        raise InputError(f"{path} has no header above rows of values. {_LAYOUT}")
    width = max(len(cells) for _, cells in rows[header_at:])
    padded = [(line, cells + [""] * (width - len(cells))) for line, cells in rows[header_at:]]
    used = [column for column in range(width) if any(cells[column] for _, cells in padded)]
    if header_at and sum(map(bool, rows[header_at - 1][1])) >= max(len(used), 3):
        if loosely(rows[header_at - 1][1][0]) in _CLASS_HEADINGS[1:]:
            raise InputError(f"{path}, line {padded[0][0]} is a second header, as of units. Keep one row of concepts.")
        log.warning(
            "%s: line %d is taken for the header, and line %d for a title.", path, padded[0][0], rows[header_at - 1][0]
        )

    def fit_for_names(column: int) -> tuple[int, bool]:
        names = known & {loosely(cells[column]) for _, cells in padded[1:]}
        return len(names), loosely(padded[0][1][column]) in _CLASS_HEADINGS[1:]

    naming = max(used, key=fit_for_names)
    used.sort(key=lambda column: column != naming)  # The classes need not stand first.
    (header_line, header), *body = [(line, [cells[column] for column in used]) for line, cells in padded]

    concepts = header[1:]
    if not concepts:
        raise InputError(f"{path} has only one column. {_LAYOUT}")
    if not of_classes and known & set(map(loosely, concepts)):
        raise InputError(f"{path} has the classes as columns. Transpose it: a row for each class.")
    if "" in concepts:
        place = 1 + concepts.index("")
        line, cell = next((line, cells[place]) for line, cells in body if cells[place])
        raise InputError(
            f"{path}, line {header_line}: column {used[place] + 1} has values but no concept's name. Name it. "
            f"Or, if a decimal comma pushed {cell[:40]!r} there in line {line}, write a point for the comma."
        )
    for place, name in enumerate(concepts, start=1):
        texts = [cells[place] for _, cells in body if cells[place]]
        if texts and all(value_of(text) is None for text in texts):
            raise InputError(
                f"{path}: the column {name!r} holds text, such as {texts[0][:40]!r}. "
                "Remove it, or write a number from 0 to 1, yes or no for each class."
            )
    values = [
        [_checked_value(cell, f"{path}, line {line}, {name!r}") for name, cell in zip(concepts, cells[1:], strict=True)]
        for line, cells in body
    ]
    if nameless := [line for line, cells in body if not cells[0]]:
        raise InputError(f"{path}, line {nameless[0]}: this row names no class. Name one, or remove the row.")
    return Table([cells[0] for _, cells in body], concepts, np.array(values))


def _checked_value(cell: str, place: str) -> float:
    value = value_of(cell)
    if value is None or not 0 <= value <= 1:
        found = f"{cell[:40]!r} is not allowed" if cell else "the cell is empty"
        raise InputError(f"{place}: {found}. Write a number from 0 to 1, yes or no, or TRUE or FALSE.")
    return value


def _from_lists(path: Path, content: Any) -> Table:
    """The format of LaBo and Label-free CBM: each class has the concepts that are listed for it, and no others."""
    layout = 'It must map each class to a list of concepts, as in {"crow": ["black wings"]}.'
    pairs = list(content.items()) if isinstance(content, dict) else None
    if pairs is None or not all(
        isinstance(own, list) and all(isinstance(concept, str | None) for concept in own) for _, own in pairs
    ):
        raise InputError(f"{path} is not a concept set. {layout}")
    require_few_classes(len(pairs), path)
    if n_blank := sum(not loosely(concept or "") for _, own in pairs for concept in own):
        log.info("%s: left out %d blank concepts.", path, n_blank)
        pairs = [(name, [concept for concept in own if loosely(concept or "")]) for name, own in pairs]
    concepts: dict[str, str] = {}
    for _, own in pairs:
        for concept in own:
            concepts.setdefault(loosely(concept), " ".join(concept.split()))
    owned = [set(map(loosely, own)) for _, own in pairs]
    values = np.array([[key in own for key in concepts] for own in owned], float).reshape(len(pairs), len(concepts))
    return Table([name for name, _ in pairs], list(concepts.values()), values)
