"""Deciding where a folder's labels are: in the names of its folders, or in its tables."""

import os
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from conceptlight.errors import InputError, some_of
from conceptlight.io.limits import LARGE, SMALL
from conceptlight.io.table_rows import SUFFIXES
from conceptlight.io.walking import count_folders, entries, is_folder
from datamodules.catalog import Catalog
from datamodules.custom.class_folders import ClassFolders
from datamodules.custom.label_table import LabelTable, NamesNoImagesError
from datamodules.custom.listed_rows import Source, read_tables
from datamodules.custom.named_files import NamedFiles
from datamodules.custom.reading_settings import Hints
from datamodules.custom.side_tables import SideTables
from datamodules.custom.table_choice import only_labels, sources_among
from datamodules.custom.words import split_named, words_of

LABEL_TABLE = "labels.csv"

_DEEPEST_TABLE = 3
_MOST_FOLDERS = 2000  # Among more, none is that of a split or of annotations.
_MOST_TABLES = 30  # More of a kind in one folder are a file for each image.
_OF_LABELS = re.compile(r"(train.?)?(labels|metadata|annotations|train)\.(csv|tsv|xlsx|jsonl)", re.IGNORECASE)
_IF_NAMED_SO = (".txt", ".xls", ".ods")  # Most such files are no tables, or cannot be read.
_OF_ANSWERS = re.compile(r"submission|\bpredictions?\b")


class Layout:
    """`tables` are those that the labels came from, once it has been read."""

    def __init__(self, root: Path, hints: Hints) -> None:
        self._root, self._hints = root, hints
        self._files = NamedFiles(root)
        self.tables, self._found = list[LabelTable](), list[Path]()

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
        are_classes = bool(names and self._hints.knows(names)) or sum(not self._is_no_class(name) for name in names) > 1
        is_told = bool(self._hints.columns.path or self._hints.columns.label)

        tables, errors = self._tables(others, SMALL if are_classes and not is_told else LARGE)
        self._found = [table.path for table in tables]
        unread = [error for error in errors.values() if not isinstance(error, NamesNoImagesError)]
        if are_classes and not is_told:
            beside = SideTables(folders, tables, self._hints)
            if not beside.give_the_labels(self._root):
                catalog = beside.with_splits_and_subjects()
                missed = [str(why) for path, why in errors.items() if why in unread or _OF_LABELS.fullmatch(path.name)]
                return replace(catalog, unused_tables=[*catalog.unused_tables, *missed])
        unread = [why for path, why in errors.items() if why in unread and path.suffix.lower() not in _IF_NAMED_SO]
        if unread and not (fault and not tables):
            remedy = f" If it holds no labels, name the table that does with --{self._hints.key}.labels."
            raise InputError(f"{unread[0]}{remedy if tables else ''}")  # It may hold some of them.
        if sources := sources_among(tables, self._hints, must_choose=is_told or not fault):
            catalog = self._read(sources)
            further = [each for each in tables if each not in self.tables and (each.splits[0] or each.is_a_list)]
            return SideTables(catalog, further, self._hints).with_splits_and_subjects() if further else catalog
        if fault or (errors and (not are_classes or is_told)):
            raise fault or next(iter(errors.values()))
        if is_told:
            raise InputError(f"{self._hints.key}.columns is set, but {self._root} has no table. Leave it out.")
        return folders

    def unread_splits(self, catalog: Catalog) -> Iterator[str]:
        """Why the folders and tables may be splits in another language, which `catalog` has mixed or left out."""
        paths = [*(str(file.location) for file in catalog.files()), *catalog.unlabelled]
        folders = {path.rpartition(os.sep)[0] or "." for path in paths}
        names = {name for folder in folders for name in Path(os.path.relpath(folder, self._root)).parts}
        names = (names - set(catalog.class_names)) | {path.stem for path in self._found}
        has_splits = any(table.splits[0] for table in self.tables)
        if self._hints.columns.split is None and not has_splits and (likely := self._hints.foreign_splits(names)):
            yield (
                f"{self._root} has folders or tables that look like splits: {some_of([*likely])}. "
                f"If they are, pass {self._hints.splits_option(likely)}. {self._hints.if_no_splits}"
            )

    def _tables(self, others: Collection[Path], most_bytes: int) -> tuple[list[LabelTable], dict[Path, InputError]]:
        """Those that name images, and why the others do not."""
        tables, errors = list[LabelTable](), dict[Path, InputError]()
        for path in (path for path in _tables_under(self._root) if path.absolute() not in others):
            try:
                table = LabelTable(path, self._files, self._hints, found=True, most_bytes=most_bytes)
                if table.names:
                    tables.append(table)
            except InputError as error:
                errors[path] = error
        return tables, errors

    def _read(self, sources: Sequence[Source]) -> Catalog:
        self.tables = [source.table for source in sources]
        return read_tables(sources, self._files, self._hints)

    def _is_no_class(self, name: str) -> bool:
        return self._hints.names_no_class(name) or bool({*words_of(name).split()} & {"images", "imgs", "batch"})


def _tables_under(folder: str | os.PathLike[str], depth: int = 0) -> Iterator[Path]:
    listing, suffixes = [], (*SUFFIXES, *_IF_NAMED_SO)
    goes_on = depth < _DEEPEST_TABLE and count_folders(folder) <= _MOST_FOLDERS
    with suppress(InputError):
        listing = entries(folder, lambda each: each.name.lower().endswith(suffixes) or (goes_on and is_folder(each)))
    for suffix in suffixes:
        own = [Path(entry) for entry in listing if entry.name.lower().endswith(suffix) and entry.is_file()]
        yield from filter(_may_hold_labels, own if len(own) <= _MOST_TABLES else ())
    for entry in filter(is_folder, listing if goes_on else ()):
        yield from _tables_under(entry, depth + 1)


def _may_hold_labels(path: Path) -> bool:
    """Those of a competition's sample submission are made up."""
    if path.suffix.lower() in _IF_NAMED_SO:
        return bool(split_named(path.stem) or _OF_LABELS.fullmatch(f"{path.stem}.csv"))
    return not path.name.startswith("~$") and not _OF_ANSWERS.search(words_of(path.stem))
