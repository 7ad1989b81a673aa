"""Animals with Attributes 2 (Xian et al., 2018) in its official layout."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from conceptlight.arrays import Array
from conceptlight.errors import InputError, require_share
from conceptlight.settings import harmless
from datamodules import splits
from datamodules.base import ImageDataModule
from datamodules.catalog import Catalog
from datamodules.published.layouts import RESTORE, folder_with, images_by_folder, read_lines, samples_by_folder

_SUBFOLDERS = ["Animals_with_Attributes2", "AwA2-data/Animals_with_Attributes2"]
_LAYOUT = "the unpacked AwA2-data.zip of https://cvml.ista.ac.at/AwA2/"
# Words, for people and the text encoder.
_SPELT_OUT = {
    "toughskin": "tough skin",
    "longleg": "long legs",
    "longneck": "long neck",
    "chewteeth": "chewing teeth",
    "meatteeth": "meat teeth",
    "buckteeth": "buck teeth",
    "strainteeth": "straining teeth",
    "flys": "flies",
    "quadrapedal": "quadrupedal",
    "newworld": "new world",
    "oldworld": "old world",
    "nestspot": "nest spot",
}


@dataclass(kw_only=True, eq=False)
class AwA2DataModule(ImageDataModule):
    """50 animals with 85 attributes. Its official splits hold out whole classes, so each class is split at random.

    Args:
        root: The Animals_with_Attributes2 folder or its parent, which is only ever read.
        held_out_share: The share of each class that is kept for calibration and testing.
    """

    root: Path | None = harmless(None)
    held_out_share: float = 0.3

    def _check_root(self) -> None:
        require_share({f"{self._key}.held_out_share": self.held_out_share})
        self._folder()

    def _folder(self) -> Path:
        return folder_with("JPEGImages", self.root, _SUBFOLDERS, self._key, _LAYOUT)

    def _read(self, seed: int) -> Catalog:
        folder = self._folder()
        classes, attributes = _numbered(folder / "classes.txt"), _numbered(folder / "predicates.txt")
        images, labels = folder / "JPEGImages", {name: label for label, name in enumerate(classes)}
        catalog = Catalog(
            [name.replace("+", " ") for name in classes],
            samples_by_folder(images, images_by_folder(images), labels, "train", "a class of classes.txt"),
            attributes=_read_matrix(folder / "predicate-matrix-binary.txt", len(classes), len(attributes)),
            attribute_names=[_SPELT_OUT.get(name, name) for name in attributes],
        )
        return splits.hold_out(catalog, self.held_out_share, seed)


def _numbered(path: Path) -> list[str]:
    return list(read_lines(path, lambda line: line.split(maxsplit=1)[1]))


def _read_matrix(path: Path, n_classes: int, n_attributes: int) -> Array:
    rows = list(read_lines(path, lambda line: [float(value) for value in line.split()]))
    if [len(row) for row in rows] != [n_attributes] * n_classes or not np.isin(rows, (0, 1)).all():
        raise InputError(f"{path} is not {n_classes} rows of {n_attributes} zeros and ones. {RESTORE}")
    return np.array(rows)
