"""The user's own images, in a folder for each class or listed in a table."""

import logging
import os
import re
import sys
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from conceptlight.errors import InputError, require_share, some_of
from conceptlight.io.tables import Table
from conceptlight.io.text import printable, tidy_name
from conceptlight.io.walking import entries
from conceptlight.settings import harmless
from datamodules import splits
from datamodules.base import ImageDataModule
from datamodules.catalog import Catalog, ImageFile
from datamodules.custom.class_folders import read_class_folders
from datamodules.custom.folder_labels import FolderAnnotation, read_keypoints
from datamodules.custom.label_table import open_label_table, read_label_table, split_column
from datamodules.custom.subjects import find_subjects

log = logging.getLogger("conceptlight")

_CONCEPT_TABLE = "concepts.csv"
_LABEL_TABLE = "labels.csv"
_LAYOUTS = f"<class>/ folders, train/<class>/ and test/<class>/, or a {_LABEL_TABLE} with the columns path and label"


@dataclass(kw_only=True, eq=False)
class ImageFolderDataModule(ImageDataModule):
    """Images as <class>/, as train/<class>/ with test/<class>/ or val/<class>/ or both, or listed in a table.

    Args:
        root: The folder that holds them, which is only ever read, or the table itself.
        labels: A CSV file with the columns path, label and perhaps split. By default labels.csv, if root has one.
        group: Keeps the images of a patient, say, in one split: a column of the table, or a regular expression that
            finds the group's name in the path from root. By default a column such as patient_id. False for none.
        held_out_share: With no test or val split, the share of each class that is kept for calibration and testing.
        masks: For the shortcut test, a folder laid out like root with a PNG for each image, white on the object.
        keypoints: For DOT-CBM, a CSV file with the columns image (its path from root), part, x and y (in pixels).
    """

    root: Path | None = harmless(None)
    labels: Path | None = harmless(None)
    group: Literal[False] | str | None = None
    held_out_share: float = 0.3
    masks: Path | None = harmless(None)
    keypoints: Path | None = harmless(None)

    def _check_root(self) -> None:
        require_share({f"{self._key}.held_out_share": self.held_out_share})
        if self.root is None and self.labels is None:
            raise InputError(f"No images were given. Pass --{self._key}.root DIR, where DIR holds {_LAYOUTS}.")
        if not self._places()[0].is_dir():
            raise InputError(
                f"There is no folder {self._places()[0]}. Point --{self._key}.root at one that holds {_LAYOUTS}."
            )

    def _places(self) -> tuple[Path, Path | None]:
        """The folder that paths start from, and the table if there is one."""
        root, labels = (Path(path).expanduser() if path else None for path in (self.root, self.labels))
        if root and labels:
            return root, labels
        given = root or labels or Path()
        if labels or given.is_file():
            return given.parent, given
        listing = entries(given) if given.is_dir() else []
        return given, next((Path(entry) for entry in listing if entry.name.lower() == _LABEL_TABLE), None)

    def _read(self, seed: int) -> Catalog:
        root, labels = self._places()
        table = open_label_table(labels, f"{self._key}.labels") if labels else None
        group_column = table.column(self.group) if table and self.group else None
        headings, subjects = find_subjects(table) if table and self.group is None else ([], {})
        catalog = read_label_table(table, root, group_column, subjects) if table else read_class_folders(root)
        if not catalog.samples:
            lack = f"{labels} lists no image" if labels else f"{root} has no images in class folders"
            raise InputError(f"{lack}. Point --{self._key}.root at a folder with {_LAYOUTS}.")
        if table:
            log.info("Labels: %s", labels)
        if (count := len(set(subjects.values()))) < len(subjects):
            names = " and ".join(map(printable, headings))
            note = (
                f"Images with the same {names} stay in one split: {count:,} groups. For none: --{self._key}.group false"
            )
            catalog = replace(catalog, notes=[note])
        catalog = self._readable(replace(catalog, concept_table=root / _CONCEPT_TABLE))
        if self.group and group_column is None:
            catalog = self._grouped_by_path(catalog, root, table)
        if self.masks or self.keypoints:
            catalog = self._annotated(catalog, root)
        if catalog.of("held_out"):
            return catalog
        tops = {_from_root(file, root).partition("/")[0].lower() for file in catalog.files()} if table else set()
        if table and len(tops & splits.SPLIT_NAMES.keys()) > 1 and split_column(table) is None:
            doubt = (
                f"{labels} has no split column, but its paths lie in folders named like splits. Add a column split: "
                "with train, val and test to keep those apart, or with train alone to have all images split anew."
            )
            catalog = replace(catalog, doubts=[doubt])
        log.info("There is no test split, so %.0f%% of each class is held out, by seed.", 100 * self.held_out_share)
        return splits.hold_out(catalog, self.held_out_share, seed)

    def _grouped_by_path(self, catalog: Catalog, root: Path, table: Table | None) -> Catalog:
        key = f"{self._key}.group {self.group!r}"
        columns = f" It is no column of {table.path} either: {some_of(table.header, 10)}." if table else ""
        try:
            pattern = re.compile(tidy_name(str(self.group)))
        except re.error as error:
            raise InputError(f"{key} is not a regular expression ({error}).{columns}") from error
        names = [tidy_name(_from_root(file, root)) for file in catalog.files()]
        groups = [_group_in(name, pattern) for name in names]
        if unmatched := [name for name, group in zip(names, groups, strict=True) if not group]:
            raise InputError(
                f"{key} finds nothing in {some_of(unmatched, 3)}.{columns} "
                r"For patient7_left.jpg, a pattern is 'patient(\d+)'."
            )
        if len(set(groups)) == 1:
            raise InputError(f"{key} puts every image in the one group {groups[0]!r}.{columns} Make it more exact.")
        samples = [sample._replace(group=group) for sample, group in zip(catalog.samples, groups, strict=True)]
        return replace(catalog, samples=samples)

    def _annotated(self, catalog: Catalog, root: Path) -> Catalog:
        files = catalog.files()
        names = [_from_root(file, root) for file in files]
        keypoints = read_keypoints(Path(self.keypoints).expanduser(), set(names)) if self.keypoints else {}
        samples = []
        for sample, file, name in zip(catalog.samples, files, names, strict=True):
            mask = Path(self.masks, name).expanduser().with_suffix(".png") if self.masks else None
            samples.append(sample._replace(annotation=FolderAnnotation(file.path, mask, keypoints.get(name, ()))))
        return replace(catalog, samples=samples, parts={part: () for own in keypoints.values() for part, _ in own})


def _from_root(file: ImageFile, root: Path) -> str:
    """With forward slashes."""
    return os.path.relpath(file.location, root).replace(os.sep, "/")


def _group_in(path: str, pattern: re.Pattern[str]) -> str:
    """What the pattern's brackets hold, or with none, all that it matches."""
    match = pattern.search(path)
    return sys.intern((" ".join(filter(None, match.groups())) or match[0]).casefold()) if match else ""
