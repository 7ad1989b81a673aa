"""The user's own images, in a folder for each class or listed in a table."""

import os
import re
import sys
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Literal

from conceptlight.errors import InputError, require_share, some_of
from conceptlight.io.tables import Table
from conceptlight.io.text import tidy_name
from conceptlight.settings import harmless
from datamodules.base import ImageDataModule
from datamodules.catalog import Catalog, ImageFile
from datamodules.custom.class_groups import found_groups, read_groups
from datamodules.custom.folder_labels import FolderAnnotation, read_keypoints
from datamodules.custom.format_1 import read_format_1
from datamodules.custom.keypoint_exports import read_export
from datamodules.custom.layout import Layout
from datamodules.custom.reading_settings import Columns, Hints
from datamodules.custom.suspect_classes import doubts_about
from datamodules.splits import hold_out

_CONCEPT_TABLE = "concepts.csv"
_LAYOUTS = "<class>/ folders, train/<class>/ and test/<class>/, or a table of the images' names and labels"


@dataclass(kw_only=True, eq=False)
class ImageFolderDataModule(ImageDataModule):
    """Images as <class>/, as train/<class>/ with test/<class>/ or val/<class>/ or both, or listed in a table.

    Args:
        root: The folder that holds them, which is only ever read, or the table itself.
        labels: The table of the images' names and labels. By default it is looked for in root. False for none.
        columns: Which of the table's columns to read, where that is not clear.
        splits: The split of folders, or of a split column's values, whose names do not tell: {lernen: train}.
        trust_classes: Take the classes as they are named, even those like test, NA or elm|oak.
        group: Keeps the images of a patient, say, in one split: a column of the table, or a regular expression that
            finds the group's name in the path from root. By default a column such as patient_id. False for none.
        held_out_share: With no test or val split, the share of each class that is kept for calibration and testing.
        masks: For the shortcut test, a folder laid out like root with a PNG for each image, white on the object.
        keypoints: For DOT-CBM, a table with the columns image (its path from root), part, x and y (in pixels), or an
            export of COCO Keypoints, CVAT or Label Studio.
        class_groups: For the coherence of sets, a table of class and group. By default groups.csv in root.
    """

    root: Path | None = harmless(None)
    labels: Literal[False] | Path | None = harmless(None)
    columns: Columns = harmless(Columns())
    splits: dict[str | int, Literal["train", "val", "test"]] | None = harmless(None)
    trust_classes: bool = harmless(False)
    group: Literal[False] | str | None = None
    held_out_share: float = 0.3
    masks: Path | None = harmless(None)
    keypoints: Path | None = harmless(None)
    class_groups: Path | None = harmless(None)

    @cached_property
    def folder(self) -> Path:
        """Where the paths in the user's tables start."""
        return self._places()[0]

    def _check_root(self) -> None:
        require_share({f"{self._key}.held_out_share": self.held_out_share})
        if self.root is None and not self.labels:
            raise InputError(f"No images were given. Pass --{self._key}.root DIR, where DIR holds {_LAYOUTS}.")
        if not self._places()[0].is_dir():
            raise InputError(
                f"There is no folder {self._places()[0]}. Point --{self._key}.root at one that holds {_LAYOUTS}."
            )

    def _places(self) -> tuple[Path, Path | None]:
        """The folder that paths start from, and the table if one is named."""
        root, labels = (Path(path).expanduser() if path else None for path in (self.root, self.labels))
        if root and labels:
            return root, labels
        given = root or labels or Path()
        return (given.parent, given) if labels or given.is_file() else (given, None)

    def _read(self, seed: int) -> Catalog:
        root, table = self._places()
        splits = {tidy_name(str(name)): split for name, split in (self.splits or {}).items()}
        layout = Layout(
            root, Hints(self._key, self.columns, splits, self.trust_classes, self.known_classes, self.group)
        )
        if self._is_of_format_1:
            catalog = read_format_1(root, table, self.group, self.skip_unreadable)
        elif table:
            catalog = layout.read_table(table)
        elif self.labels is False:
            catalog = layout.read_folders()
        else:
            others = (
                root / _CONCEPT_TABLE,
                *(Path(each or "").expanduser() for each in (self.keypoints, self.class_groups)),
            )
            catalog = layout.read_by_evidence([path.absolute() for path in others])
        if not catalog.samples:
            lack = (
                f"{layout.tables[0].path} lists no image" if layout.tables else f"{root} has no images in class folders"
            )
            raise InputError(f"{lack}. Point --{self._key}.root at a folder with {_LAYOUTS}.")
        doubts = [] if self._is_of_format_1 else [*layout.unread_splits(catalog)]
        catalog = self._readable(replace(catalog, concept_table=root / _CONCEPT_TABLE, doubts=doubts))
        if self.group and not all(sample.group for sample in catalog.samples):
            catalog = self._grouped_by_path(catalog, root, layout.tables[0].table if layout.tables else None)
        if self.masks or self.keypoints:
            catalog = self._annotated(catalog, root)
        if catalog.of("held_out"):
            return catalog
        held_out = f" There is no test split, so {self.held_out_share:.0%} of each class is held out, by seed."
        return hold_out(replace(catalog, reading=(catalog.reading + held_out).strip()), self.held_out_share, seed)

    def _chosen_classes(self, catalog: Catalog) -> Catalog:
        chosen = super()._chosen_classes(catalog)
        doubts = () if self.trust_classes else doubts_about(chosen.class_names, self._key)
        key, names = f"{self._key}.class_groups", chosen.class_names
        groups = (
            read_groups(Path(self.class_groups).expanduser(), key, names)
            if self.class_groups
            else found_groups(self.folder, key, names)
        )
        return replace(chosen, doubts=[*catalog.doubts, *doubts], class_groups=groups)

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
        keypoints = {}
        if self.keypoints:
            path = Path(self.keypoints).expanduser()
            by_path = {os.path.abspath(file.location): name for file, name in zip(files, names, strict=True)}  # noqa: PTH100
            keypoints = read_export(path, root, by_path) or read_keypoints(path, set(names))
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
