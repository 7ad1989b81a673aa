"""Deciding where a folder's labels are: in the names of its folders, or in its tables."""

import os
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from conceptlight.errors import InputError
from conceptlight.io.limits import LARGE, SMALL
from conceptlight.io.table_rows import SUFFIXES
from conceptlight.io.walking import entries, is_folder
from datamodules.catalog import Catalog
from datamodules.custom.class_folders import ClassFolders
from datamodules.custom.label_table import LabelTable, NamesNoImagesError
from datamodules.custom.listed_rows import Source, read_tables
from datamodules.custom.named_files import NamedFiles
from datamodules.custom.reading_settings import Hints
from datamodules.custom.side_tables import SideTables
from datamodules.custom.table_choice import only_labels, sources_among
from datamodules.custom.words import is_storage, says_no_label, words_of

LABEL_TABLE = "labels.csv"

_DEEPEST_TABLE = 3
_MOST_FOLDERS = 2000  # Among more, none is that of a split or of annotations.
_MOST_TABLES = 30  # More of a kind in one folder are a file for each image.
_OF_LABELS = re.compile(r"(train.?)?(labels|metadata|annotations|train)\.(csv|tsv|xlsx|jsonl)", re.IGNORECASE)
_OF_ANSWERS = re.compile(r"submission|\bpredictions?\b")


class Layout:
    """`tables` are those that the labels came from, once it has been read."""

    def __init__(self, root: Path, hints: Hints, group: str | bool | None) -> None:
        self._root, self._hints, self._group = root, hints, group
        self._files = NamedFiles(root)
        self.tables = list[LabelTable]()

    def read_folders(self) -> Catalog:
        return ClassFolders(self._root, self._hints).catalog()

    def read_table(self, path: Path) -> Catalog:
        table = LabelTable(path, self._files, self._hints, found=False)
        return self._read([Source(table, only_labels(table, self._hints))])

    def read_by_evidence(self, others: Collection[Path]) -> Catalog:
        """`others` are tables with another job."""
        for entry in entries(self._root, only=lambda entry: entry.name.lower() == LABEL_TABLE):
            with suppress(NamesNoImagesError):  # It may be a list of the classes.
                return self.read_table(Path(entry))
        try:
            folders, fault = self.read_folders(), None
        except InputError as error:
            folders, fault = Catalog([], []), error
        names = [folders.class_names[label] for label in {sample.label for sample in folders.samples}]
        are_known = bool(names) and all(name in self._hints.known_classes for name in names)
        are_classes = are_known or sum(not self._is_no_class(name) for name in names) > 1
        is_told = bool(self._hints.columns.path or self._hints.columns.label)

        tables, errors = self._tables(others, SMALL if are_classes and not is_told else LARGE)
        unread = [error for error in errors.values() if not isinstance(error, NamesNoImagesError)]
        if are_classes and not is_told:
            beside = SideTables(folders, tables, self._hints)
            if not beside.give_the_labels(self._root):
                catalog = beside.with_splits_and_subjects(finds_subjects=self._group is None)
                missed = [str(why) for path, why in errors.items() if why in unread or _OF_LABELS.fullmatch(path.name)]
                return replace(catalog, unused_tables=[*catalog.unused_tables, *missed])
        if unread and not (fault and not tables):
            remedy = f" If it holds no labels, name the table that does with --{self._hints.key}.labels."
            raise InputError(f"{unread[0]}{remedy * bool(tables)}")  # It may hold some of them.
        if sources := sources_among(tables, self._hints, must_choose=is_told or not fault):
            catalog = self._read(sources)
            if not (further := [table for table in tables if table not in self.tables and table.splits[0]]):
                return catalog
            return SideTables(catalog, further, self._hints).with_splits_and_subjects(self._group is None)
        if fault or (errors and (not are_classes or is_told)):
            raise fault or next(iter(errors.values()))
        if is_told:
            raise InputError(f"{self._hints.key}.columns is set, but {self._root} has no table. Leave it out.")
        return folders

    def _tables(self, others: Collection[Path], most_bytes: int) -> tuple[list[LabelTable], dict[Path, InputError]]:
        """Those that name images, and why the others do not."""
        tables, errors = list[LabelTable](), dict[Path, InputError]()
        for path in (path for path in _tables_under(self._root) if path.absolute() not in others):
            try:
                table = LabelTable(path, self._files, self._hints, found=True, most_bytes=most_bytes)
                tables += [table] * bool(table.names)
            except InputError as error:
                errors[path] = error
        return tables, errors

    def _read(self, sources: Sequence[Source]) -> Catalog:
        self.tables = [source.table for source in sources]
        return read_tables(sources, self._files, self._hints, self._group)

    def _is_no_class(self, name: str) -> bool:
        words = set(words_of(name).split())
        is_a_split = self._hints.split_of(name)
        return is_storage(name) or says_no_label(name) or bool(is_a_split or words & {"images", "imgs", "batch"})


def _tables_under(folder: str | os.PathLike[str], depth: int = 0) -> Iterator[Path]:
    """But for a competition's sample submission and the like, whose labels are made up."""
    listing = []
    with suppress(InputError):
        listing = entries(folder, only=lambda entry: entry.name.lower().endswith(SUFFIXES) or is_folder(entry))
    tables = [Path(entry) for entry in listing if entry.is_file() and not entry.name.startswith("~$")]
    for suffix in SUFFIXES:
        own = [path for path in tables if path.suffix.lower() == suffix and not _OF_ANSWERS.search(words_of(path.stem))]
        yield from own if len(own) <= _MOST_TABLES else ()
    for entry in listing if depth < _DEEPEST_TABLE and len(listing) <= _MOST_FOLDERS else ():
        if is_folder(entry):
            yield from _tables_under(entry, depth + 1)
