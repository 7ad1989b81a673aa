"""The layout with a table of each image's path, label and perhaps split."""

import os
import sys
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path

from conceptlight.errors import InputError
from conceptlight.io.limits import LARGE
from conceptlight.io.tables import Table
from conceptlight.io.text import tidy_name
from datamodules.catalog import Catalog, ImageFile, Sample
from datamodules.splits import SPLIT_NAMES, roles_of

_COLUMNS = {
    "path": ("file path", "image path", "file name", "file", "image"),
    "label": ("class name", "class", "category"),
}


def open_label_table(path: Path, key: str) -> Table:
    return Table.read(path, key, _COLUMNS, LARGE)


def read_label_table(table: Table, root: Path, group_column: int | None, subjects: Mapping[int, str]) -> Catalog:
    """Relative paths start at `root`. `subjects` are by the number of the line."""
    columns = [*table.columns, split_column(table), group_column]
    find, rows = _Finder(root), dict[str, tuple[int, str, str, str]]()
    for line, cells in table.rows():
        if empty := [table.header[column] for column in columns if column is not None and not cells[column]]:
            raise InputError(f"{table.path}, line {line}: {empty[0]} is empty. Fill it in, or remove the row.")
        name, label, split, group = ("" if column is None else cells[column] for column in columns)
        if split and split.lower() not in SPLIT_NAMES:
            raise InputError(f"{table.path}, line {line}: the split must be train, val or test, not {split[:40]!r}.")
        if (path := find(name)) in rows:
            raise InputError(f"{table.path}, lines {rows[path][0]} and {line}: {name} stands twice. Keep one row.")
        rows[path] = line, _as_name(label), SPLIT_NAMES[split.lower() or "train"], _as_name(group.casefold())

    names = sorted({label for _, label, _, _ in rows.values()})
    labels, roles = {name: label for label, name in enumerate(names)}, roles_of({row[2] for row in rows.values()})
    samples = []
    for path in sorted(rows, key=tidy_name):  # Sorting the table otherwise must not change the splits.
        line, label, split, group = rows.pop(path)
        sample = Sample(ImageFile(path), labels[label], roles[split], group=group or None, subject=subjects.get(line))
        samples.append(sample)
    return Catalog(names, samples)


def split_column(table: Table) -> int | None:
    """By its heading, or else by holding nothing but the names of splits, as "partition" or "usage" may."""
    if (named := table.column("split")) is not None:
        return named
    candidates = set(range(len(table.header))) - set(table.columns)
    for _, cells in table.rows():
        if not (candidates := {column for column in candidates if cells[column].lower() in SPLIT_NAMES}):
            break
    return min(candidates, default=None)


def _as_name(cell: str) -> str:
    return sys.intern(" ".join(tidy_name(cell).split()))


class _Finder:
    """The file that a cell means, although Windows wrote its slashes or macOS stored its accents."""

    def __init__(self, root: Path) -> None:
        self._root = str(root)
        self._names_in = cache(_names_in)

    def __call__(self, cell: str) -> str:
        path = os.path.normpath(os.path.join(self._root, cell.replace("\\", "/")))  # noqa: PTH118 (speed)
        if path.isascii() or os.path.exists(path):  # noqa: PTH110
            return path
        found = Path()
        for part in Path(path).parts:
            found /= self._names_in(found).get(tidy_name(part), part)
        return str(found)


def _names_in(folder: Path) -> dict[str, str]:
    with suppress(OSError, ValueError):
        return {tidy_name(path.name): path.name for path in folder.iterdir()}
    return {}
