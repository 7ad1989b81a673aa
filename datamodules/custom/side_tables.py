"""Tables beside folders that may be the classes: whether they give other labels, and what else they add."""

import os
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from conceptlight.errors import InputError, some_of
from conceptlight.io.tables import plain
from datamodules.catalog import Catalog
from datamodules.custom.label_columns import ANY, SURE, Labels, say_the_same
from datamodules.custom.label_table import LabelTable
from datamodules.custom.listed_rows import located, subject_notes
from datamodules.custom.reading_settings import Hints
from datamodules.custom.subjects import find_subjects
from datamodules.custom.words import words_of
from datamodules.splits import roles_of


class SideTables:
    """`folders` is the reading by folders. Tables count if together they name most images of some class."""

    def __init__(self, folders: Catalog, tables: Sequence[LabelTable], hints: Hints) -> None:
        self._folders, self._hints, self._unused = folders, hints, list[str]()
        self._paths = [os.path.normpath(file.location) for file in folders.files()]
        self._class_of = {
            path: folders.class_names[each.label] for path, each in zip(self._paths, folders.samples, strict=True)
        }
        self._has_splits = bool(folders.of("held_out"))
        self._rows = dict[LabelTable, list[tuple[str, str]]]()
        for table in tables:
            try:
                labels = table.options[0].values if len(table.options) == 1 else None
                self._rows[table] = list(located(table, table.own_split, labels, hints))
            except InputError as error:
                if not self._has_splits and (table.splits[0] or any(each.strength for each in table.options)):
                    raise
                self._unused.append(str(error))
        named = {path for own in self._rows.values() for path, _ in own} & self._class_of.keys()
        self._name_most = 2 * len(named) >= len(self._paths)
        sizes, counts = Counter(self._class_of.values()), Counter(map(self._class_of.get, named))
        if not self._name_most and (self._has_splits or all(2 * counts[name] < sizes[name] for name in sizes)):
            missed = [table for table in self._rows if any(each.strength and each.varies for each in table.options)]
            self._unused += [f"{table.path} names few of the images." for table in missed]
            self._rows = {}

    def give_the_labels(self, root: Path) -> bool:
        """They do, unless the folders plainly are the classes. It raises if that cannot be told."""
        rivals = [(table, option) for table in self._rows for option in table.options if option.varies]
        strength = max((option.strength for _, option in rivals), default=ANY)
        if not (rivals := [(table, option) for table, option in rivals if option.strength == strength]):
            return False
        if any((pairs := self._pairs(*rival)) and say_the_same(*zip(*pairs, strict=True)) for rival in rivals):
            # They may label test images that lie in no class folder.
            others = set(map(os.path.normpath, self._folders.unlabelled))
            rows = (row for table, option in rivals for row in zip(self._rows[table], option.values, strict=True))
            return any(label and split != "train" and path in others for (path, split), label in rows)

        (table, option), names = rivals[0], sorted(set(self._class_of.values()))
        # As site1/ and site2/, but also as grade1/ and grade2/.
        stems = {re.sub(r"\d+|\b[a-z]\b", "", words_of(name)).strip() for name in names}
        are_numbered = len(stems) == 1 and stems != {""}
        are_plain = self._has_splits or self._hints.knows(names)
        overlap = {*map(plain, names)} & {*map(plain, set(option.values))}
        pairs = self._pairs(table, option)
        are_groups = len(pairs) == len(dict(pairs))  # Of the folders, as fruit is of apple and pear.
        is_sure = are_numbered or (strength == SURE and not are_groups)
        if strength and is_sure and self._name_most and not are_plain and not overlap:
            return True
        # A table of attributes or of boxes has several such columns.
        is_for_it = len(table.options) == 1 and (len(table.table.header) < 3 or not option.values[0].isdigit())
        is_for_it &= self._name_most or table.own_split == "train"
        if strength == SURE or (strength and overlap) or (not are_plain and (strength or are_numbered or is_for_it)):
            raise InputError(
                f"{root} can be read in two ways.\n"
                f"If the classes are its folders ({some_of(names, 3)}), pass --{self._hints.key}.labels false.\n"
                f"If they are {option} of {table.path} ({option.examples}), pass {option.setting(self._hints.key)}."
            )
        if not are_plain:
            self._unused.append(f"{table.path} would give the labels with {option.setting(self._hints.key)}.")
        return False

    def with_splits_and_subjects(self) -> Catalog:
        """The class folders, which take those from the tables unless they have splits of their own."""
        catalog = replace(self._folders, unused_tables=self._unused)
        if self._has_splits or not self._name_most:
            return catalog
        for table, rows in self._rows.items():
            classes = [self._class_of.get(path, "") for path, _ in rows]
            headings, subjects = find_subjects(table.table, table.cells.columns, classes, self._hints.group is None)
            if notes := subject_notes(headings, list(subjects.values()), self._hints.key):
                of_path = {rows[row][0]: subject for row, subject in subjects.items()}
                pairs = zip(self._paths, catalog.samples, strict=True)
                samples = [each._replace(subject=of_path.get(path, each.subject)) for path, each in pairs]
                catalog = replace(catalog, samples=samples, notes=[*catalog.notes, *notes])
        return catalog if self._hints.columns.split is False else self._split(catalog)

    def _split(self, catalog: Catalog) -> Catalog:
        giving, splits = [table for table in self._rows if table.splits[0] or table.own_split], dict[str, str]()
        if sum(table.own_split == "train" for table in giving) > 1:  # Beside train and val, trainval is both again.
            giving = [table for table in giving if plain(table.path.stem) != "trainval"]
        for table in giving:
            if torn := [path for path, split in self._rows[table] if splits.setdefault(path, split) != split]:
                raise InputError(
                    f"{torn[0]} is given two splits, one of them in {table.path}. Keep it in one. "
                    f"{self._hints.if_no_splits}"
                )
        kinds = {splits[path] for path in self._paths if path in splits}
        if "train" not in kinds or len(kinds) < 2:
            return catalog
        if unlisted := [path for path in self._paths if path not in splits]:
            raise InputError(
                f"{giving[0].path} gives the splits, but not those of {some_of(unlisted, 3)}. "
                f"Add them, or pass --{self._hints.key}.columns.split false to have all images split anew."
            )
        roles, pairs = roles_of(kinds), zip(self._paths, catalog.samples, strict=True)
        reading = f"{catalog.reading} The splits are those of {some_of([str(table.path) for table in giving])}."
        return replace(catalog, samples=[each._replace(split=roles[splits[at]]) for at, each in pairs], reading=reading)

    def _pairs(self, table: LabelTable, option: Labels) -> set[tuple[str, str]]:
        """Each class folder with each label that its images have."""
        rows = zip(self._rows[table], option.values, strict=True)
        return {(self._class_of[path], label) for (path, _), label in rows if label and path in self._class_of}
