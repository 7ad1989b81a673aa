"""From the rows of one or more label tables to a catalog."""

import os
import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from itertools import repeat
from pathlib import Path
from typing import NamedTuple

from conceptlight.errors import InputError, some_of
from conceptlight.io.limits import require_few_classes
from conceptlight.io.tables import plain
from conceptlight.io.text import printable, tidy_name
from datamodules.catalog import Catalog, ImageFile, Sample
from datamodules.custom.label_columns import Labels
from datamodules.custom.label_table import LabelTable
from datamodules.custom.named_files import NamedFiles
from datamodules.custom.reading_settings import Hints
from datamodules.custom.subjects import find_subjects
from datamodules.custom.words import as_name
from datamodules.splits import roles_of

_ARCHIVES = (".zip", ".tar", ".gz", ".tgz", ".7z", ".rar", ".parquet")


class Source(NamedTuple):
    """A table with its labels, and the split that its name or its folder gives it among the others."""

    table: LabelTable
    labels: Labels
    split: str = ""

    def __str__(self) -> str:
        return f"{self.table.path} ({self.split})" if self.split else str(self.table.path)


class Listed(NamedTuple):
    label: str
    split: str
    group: str | None = None
    subject: str | None = None


def catalog_of(rows: dict[str, Listed]) -> Catalog:
    """From what is listed under each path. It empties `rows`."""
    names = sorted({row.label for row in rows.values()})
    labels, roles = {name: label for label, name in enumerate(names)}, roles_of({row.split for row in rows.values()})
    samples = []
    for path in sorted(rows, key=tidy_name):  # Sorting the table otherwise must not change the splits.
        label, split, group, subject = rows.pop(path)
        samples.append(Sample(ImageFile(path), labels[label], roles[split], group=group, subject=subject))
    return Catalog(names, samples)


def read_tables(sources: Sequence[Source], files: NamedFiles, hints: Hints) -> Catalog:
    group = hints.group
    rows, origins, subject_headings = dict[str, Listed](), dict[str, tuple[LabelTable, int]](), list[str]()
    for source in sources:
        table, labels = source.table, source.labels.values
        require_few_classes(len(set(labels)), f"{table.path}, in {source.labels},")
        refuse_if_all_are_missing(table, files, hints)
        subject_headings, subjects = find_subjects(table.cells.table, table.cells.columns, labels, group is None)
        groups = _groups(table, group)
        for row, path, split in _labelled_rows(source, hints):
            listed = Listed(labels[row], split, groups[row] if groups else None, subjects.get(row))
            if rows.setdefault(path, listed) is not listed:
                raise _stands_twice(origins[path], (table, row), rows[path].label != listed.label)
            origins[path] = table, row
    origins.clear()

    first = sources[0]
    reading = (
        f"The labels are {first.labels} of {some_of([*map(str, sources)])}, for the images that the column "
        f"{first.table.table.header[first.table.path_place]!r} names."
    )
    header, places = first.table.table.header, first.table.splits[0]
    if places:
        reading += f" The splits are in {first.table.cells.headings(places)}."
    elif not any(each.split for each in sources) and _split_by_folders(rows, files.root, hints):
        reading += " The splits are the folders that they lie in."
    used = {*first.labels.headings, *subject_headings, *(header[at] for at in (first.table.path_place, *places))}
    if unused := [repr(each) for each in header if each and each not in used and plain(each) != plain(str(group))]:
        reading += f" Not used: {some_of(unused)}."
    notes = subject_notes(subject_headings, [row.subject for row in rows.values()], hints.key)
    unlabelled = files.others_than(rows)
    return replace(catalog_of(rows), reading=printable(reading), notes=notes, unlabelled=unlabelled)


def subject_notes(headings: Sequence[str], subjects: Sequence[str | None], key: str) -> list[str]:
    if (count := len(set(known := list(filter(None, subjects))))) == len(known):
        return []
    names = " and ".join(map(printable, headings))
    return [f"Images with the same {names} stay in one split: {count:,} groups. For none: --{key}.group false"]


def located(table: LabelTable, own_split: str, labels: Sequence[str] | None, hints: Hints) -> Iterator[tuple[str, str]]:
    """The path and the split of each row."""
    places, splits = table.splits
    rows = zip(table.names, splits or repeat(own_split or "train"), labels or repeat(""), strict=False)
    for row, (name, split, label) in enumerate(rows):
        if not name:
            raise _is_empty(table, row, table.table.header[table.path_place])
        if not split:
            heading, cell = table.table.header[places[0]], table.cells.columns[places[0]][row]
            if not cell:
                raise _is_empty(table, row, heading)
            meant = {cell[:40]: "test"} | hints.foreign_splits(set(table.cells.columns[places[0]]))
            raise InputError(
                f"{table.place(row)} ({name}): the split in {heading!r} must be train, val or test, not {cell[:40]!r}. "
                f"Mend it, or say what it means, as in {hints.splits_option(meant)}. {hints.if_no_splits}"
            )
        try:
            yield table.locate(name, split, label), split
        except LookupError as error:
            raise InputError(f"{table.place(row)}: {error}. Give the path from {hints.key}.root.") from error


def _labelled_rows(source: Source, hints: Hints) -> Iterator[tuple[int, str, str]]:
    """A test split that has no label at all is left out, as in a competition. Any other blank is a mistake."""
    table, labels = source.table, source.labels.values
    splits = table.splits[1] or repeat(source.split)
    tests_are_blank = not any(label for label, split in zip(labels, splits, strict=False) if split == "test")
    for row, (path, split) in enumerate(located(table, source.split, labels, hints)):
        if labels[row]:
            yield row, path, split
        elif split != "test" or not tests_are_blank:
            one_hot = len(source.labels.headings) > 1
            raise _is_empty(table, row, "the one-hot label" if one_hot else source.labels.headings[0])


def _groups(table: LabelTable, group: str | bool | None) -> list[str] | None:
    if not isinstance(group, str) or (place := table.table.column(group)) is None:
        return None
    if "" in (cells := table.cells.columns[place]):
        raise _is_empty(table, cells.index(""), table.table.header[place])
    return [sys.intern(as_name(cell.casefold())) for cell in cells]


def _split_by_folders(rows: dict[str, Listed], root: str, hints: Hints) -> bool:
    """Whether the images lie in train/ and test/ or the like, which then become their splits."""
    folders = {path.rpartition(os.sep)[0] for path in rows}
    parts = {folder: Path(os.path.relpath(folder or ".", root)).parts for folder in folders}
    everywhere = set.intersection(*map(set, parts.values())) if parts else set()
    named = hints.splits_of({name for own in parts.values() for name in own} - everywhere)
    if hints.columns.split is not None or not any(named.values()):
        return False

    @cache
    def split_of(folder: str, label: str) -> str | None:
        return next(filter(None, (named.get(name) for name in parts[folder] if tidy_name(name) != label)), None)

    splits = {path: split_of(path.rpartition(os.sep)[0], row.label) for path, row in rows.items()}
    if "test" in (kinds := set(splits.values())) and None in kinds:
        test, other = (next(path for path, own in splits.items() if own == split) for split in ("test", None))
        raise InputError(
            f"{test} lies in a test folder, but the folder of {other} names no split. Give it one, as in "
            f"{hints.splits_option(hints.foreign_splits(named) or {'NAME': 'train'})}. {hints.if_no_splits}"
        )
    if len(kinds - {None}) < 2 or "train" not in kinds:
        return False
    rows.update((path, rows[path]._replace(split=split)) for path, split in splits.items() if split)
    return True


def refuse_if_all_are_missing(table: LabelTable, files: NamedFiles, hints: Hints) -> None:
    def is_there(name: str) -> bool:
        try:
            return os.path.exists(table.locate(name, "train", ""))  # noqa: PTH110
        except LookupError:
            return True

    if not table.sample or any(map(is_there, table.sample)):
        return
    if any(files.named(name)[1] for name in table.names[:: len(table.names) // 100_000 + 1]):
        return
    root, name = Path(files.root).absolute(), table.sample[0]
    near = [folder for top in root.parents[:2] for folder in (top, *top.glob("*/"))]
    if home := next((folder for folder in near[:200] if files.is_at(str(folder), name)), None):
        cause = f"They lie in {home}: pass that as --{hints.key}.root, and the table as --{hints.key}.labels."
    elif archive := next((path for path in sorted(root.iterdir()) if path.suffix.lower() in _ARCHIVES), None):
        cause = f"They may still be packed in {archive.name}. Unpack it."
    elif "://" in name:
        cause = f"These are web addresses, and nothing is downloaded. Save the images under {root}, by the same names."
    elif files.images:
        cause = f"The images there have other names, such as {files.images[0]}. Check {hints.key}.columns.path."
    else:
        cause = (
            f"It holds no image at all. Pass their folder as --{hints.key}.root and the table as --{hints.key}.labels."
        )
    named = f"{len(table.names):,} images that {table.path} names, such as {name[:200]!r},"
    raise InputError(f"None of the {named} is under {root}. {cause}")


def _is_empty(table: LabelTable, row: int, heading: str) -> InputError:
    image = f" for {table.names[row]}" if table.names[row] else ""
    return InputError(f"{table.place(row)}: {heading} is empty{image}. Fill it in, or remove the row.")


def _stands_twice(first: tuple[LabelTable, int], second: tuple[LabelTable, int], has_two_labels: bool) -> InputError:
    (one, earlier), (table, row) = first, second
    lines = f"{table.path}, lines {one.cells.lines[earlier]} and {table.cells.lines[row]}"
    places = lines if one is table else f"{one.place(earlier)} and {table.place(row)}"
    why = " Several labels of one image are not supported." if has_two_labels else ""
    return InputError(f"{places}: {table.names[row]} stands twice.{why} Keep one row.")
