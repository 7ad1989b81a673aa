"""The user's own images, in a folder for each class."""

import logging
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from PIL import Image

from conceptlight.errors import InputError, require_share, some_of
from datamodules import splits
from datamodules.base import ImageDataModule
from datamodules.catalog import Catalog, ImageFile, Sample, Split
from datamodules.folder_labels import FolderAnnotation, read_keypoints

log = logging.getLogger("conceptlight")

_SPLIT_NAMES = (("train", "training"), ("val", "valid", "validation"), ("test", "testing"))
_CONCEPT_TABLE = "concepts.csv"
_LAYOUTS = "<class>/ folders, or train/<class>/ and test/<class>/"


@dataclass(kw_only=True, eq=False)
class ImageFolderDataModule(ImageDataModule):
    """Images as train/<class>/ with test/<class>/ or val/<class>/ or both, or only as <class>/.

    Args:
        root: The folder that holds them. It is only ever read.
        held_out_share: With no test or val folder, the share of each class that is kept for calibration and testing.
        masks: For the shortcut test, a folder laid out like root with a PNG for each image, white on the object.
        keypoints: For DOT-CBM, a CSV file with the columns image (its path from root), part, x and y (in pixels).
    """

    root: Path | None = None
    held_out_share: float = 0.3
    masks: Path | None = None
    keypoints: Path | None = None

    def _check_root(self) -> None:
        require_share({f"{self._key}.held_out_share": self.held_out_share})
        if self.root is None:
            raise InputError(f"No images were given. Pass --{self._key}.root DIR, where DIR holds {_LAYOUTS}.")
        if not self._root.is_dir():
            raise InputError(f"There is no folder {self.root}. Point --{self._key}.root at one that holds {_LAYOUTS}.")

    @property
    def _root(self) -> Path:
        assert self.root is not None
        return Path(self.root).expanduser()

    def _read(self, seed: int) -> Catalog:
        folders = self._split_folders()
        skipped = (
            [] if self._root in folders.values() else [e for e in _entries(self._root) if e not in folders.values()]
        )
        class_folders: list[tuple[Split, Path]] = []
        for split, folder in folders.items():
            for entry in _entries(folder):
                if entry.is_dir():
                    class_folders.append((split, entry))
                else:
                    skipped.append(entry)

        names = sorted({folder.name for _, folder in class_folders})
        labels = {name: label for label, name in enumerate(names)}
        extensions = {extension for extension, kind in Image.registered_extensions().items() if kind in Image.OPEN}
        samples = []
        for split, folder in class_folders:
            for path in _files_under(folder):
                if path.suffix.lower() in extensions:
                    samples.append(Sample(ImageFile(path), labels[folder.name], split))
                else:
                    skipped.append(path)
        if not samples:
            raise InputError(
                f"{self.root} has no images in class folders. Point --{self._key}.root at a folder with {_LAYOUTS}."
            )
        # Tables beside the class folders are labels, not lost images.
        if skipped := [path for path in skipped if path.parent != self._root or path.suffix not in (".csv", ".json")]:
            log.warning("Skipped, as no image within a class folder: %s.", some_of([str(path) for path in skipped], 3))

        catalog = Catalog(names, samples, concept_table=self._root / _CONCEPT_TABLE)
        if self.masks or self.keypoints:
            catalog = self._annotated(catalog)
        if "held_out" in folders:
            return catalog
        return splits.move_within_classes(catalog, "train", "held_out", splits.share_of(self.held_out_share), seed)

    def _annotated(self, catalog: Catalog) -> Catalog:
        paths = [file.path for file in catalog.files()]
        names = [path.relative_to(self._root).as_posix() for path in paths]
        keypoints = read_keypoints(Path(self.keypoints).expanduser(), set(names)) if self.keypoints else {}
        samples = []
        for sample, path, name in zip(catalog.samples, paths, names, strict=True):
            mask = Path(self.masks, name).expanduser().with_suffix(".png") if self.masks else None
            samples.append(sample._replace(annotation=FolderAnnotation(path, mask, keypoints.get(name, ()))))
        return replace(catalog, samples=samples, parts={part: () for own in keypoints.values() for part, _ in own})

    def _split_folders(self) -> dict[Split, Path]:
        found = {entry.name.lower(): entry for entry in _entries(self._root) if entry.is_dir()}
        train, validation, test = (
            next((found[name] for name in names if name in found), None) for names in _SPLIT_NAMES
        )
        if train is None:
            if (lone := test or validation) and any(entry.is_dir() for entry in _entries(lone)):
                raise InputError(
                    f"{self.root} has {lone.name}/ but no train/. Put the training images in train/<class>/."
                )
            self._refuse_unknown_splits(list(found.values()))
            return {"train": self._root}
        if not (test or validation) and len(found) > 1 and not any(entry.is_dir() for entry in _entries(train)):
            return {"train": self._root}  # Here "train" is a class, beside "bus" and "car".
        if test and validation:
            return {"train": train, "validation": validation, "held_out": test}
        held_out = test or validation
        return {"train": train, "held_out": held_out} if held_out else {"train": train}

    def _refuse_unknown_splits(self, folders: list[Path]) -> None:
        """Folders such as seg_train/ and seg_test/ would otherwise be learnt as two classes."""
        nested = [folder.name for folder in folders if any(entry.is_dir() for entry in _entries(folder))]
        if any("train" in name.lower() for name in nested) and any(
            re.search("test|val", name.lower()) for name in nested
        ):
            raise InputError(
                f"The folders of {self.root} look like splits, not classes: {some_of(nested)}. "
                "Name them train, val and test."
            )


def _entries(folder: Path) -> list[Path]:
    """In one order on every system, and without what file managers leave behind."""
    litter = ("__MACOSX", "Thumbs.db", "desktop.ini")
    try:
        entries = [entry for entry in folder.iterdir() if not entry.name.startswith(".") and entry.name not in litter]
    except OSError as error:
        raise InputError(f"Cannot list {folder} ({error.strerror}). Check its permissions.") from error
    return sorted(entries, key=lambda entry: entry.name)


def _files_under(folder: Path, ancestors: tuple[Path, ...] = ()) -> Iterator[Path]:
    if (real := folder.resolve()) in ancestors:
        raise InputError(f"{folder} is a link to a folder that holds it. Remove the link.")
    for entry in _entries(folder):
        if entry.is_dir():
            yield from _files_under(entry, (*ancestors, real))
        else:
            yield entry
