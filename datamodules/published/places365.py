"""Places365-Standard (Zhou et al., 2017), as its archives unpack or as torchvision leaves them."""

from dataclasses import dataclass
from pathlib import Path

from conceptlight.errors import InputError
from conceptlight.settings import harmless
from datamodules.base import ImageDataModule
from datamodules.catalog import Catalog, Sample, Split
from datamodules.published.download import download_and_unpack
from datamodules.published.layouts import (
    CONCEPT_TABLE,
    RESTORE,
    find,
    given_root,
    not_found,
    read_class_folders,
    read_lines,
    samples_in,
)

_URL = "http://data.csail.mit.edu/places/places365/"
_ARCHIVES = {  # With torchvision's checksums. The smallest comes first.
    "filelist_places365-standard": "35a0585fee1fa656440f3ab298f8479c",
    "val_256": "e27b17d8d44f4af9a78502beb927f808",
    "train_256_places365standard": "53ca1c756c3d1e7809517cc47c5561c5",
}
_DOWNLOAD_FOLDER = Path("data/places365")
_LAYOUTS = "Places365's lists with data_256/ and val_256/, or its train/<class>/ and val/<class>/"
_TRAINING_IMAGES = ("data_256", "data_256_standard", "data_large", "data_large_standard")


@dataclass(kw_only=True, eq=False)
class Places365DataModule(ImageDataModule):
    """365 kinds of scenes. The validation images are held out, since the test images have no labels.

    Args:
        root: The folder that holds the unpacked archives, which is only ever read. By default, a download of the
            images at 256 x 256 in data/places365.
    """

    _has_official_splits = True

    root: Path | None = harmless(None)

    def download(self) -> None:
        if self.root is None:
            for name, md5 in _ARCHIVES.items():
                download_and_unpack(f"{_URL}{name}.tar", md5, _DOWNLOAD_FOLDER / name, self._key)

    def _check_root(self) -> None:
        if self.root is not None:
            self._piece(*_TRAINING_IMAGES, "train")

    @property
    def _root(self) -> Path:
        return given_root(self.root or _DOWNLOAD_FOLDER, self._key, _LAYOUTS)

    def _piece(self, *names: str) -> Path:
        if not (path := find(self._root, *names, depth=1)):
            raise not_found(names[0], self._root, self._key, _LAYOUTS)
        return path / path.name if (path / path.name).is_dir() else path

    def _read(self, seed: int) -> Catalog:
        if find(self._root, *_TRAINING_IMAGES, depth=1):
            names, samples = self._from_lists()
        else:
            names, samples = read_class_folders({"train": self._piece("train"), "held_out": self._piece("val")})
        return Catalog(names, samples, concept_table=self._root / CONCEPT_TABLE)

    def _from_lists(self) -> tuple[list[str], list[Sample]]:
        categories = self._piece("categories_places365.txt")
        numbered = sorted(read_lines(categories, _parse_category))
        if [label for label, _ in numbered] != list(range(len(numbered))):
            raise InputError(f"{categories} does not number its classes from 0 on. {RESTORE}")

        def parse(line: str) -> tuple[str, int]:
            path, label = line.split()
            if not 0 <= int(label) < len(numbered):
                raise ValueError("no such class")
            return path.lstrip("/"), int(label)

        train = self._piece(*_TRAINING_IMAGES)
        sizes = ("val_large", "val_256") if "large" in train.name else ("val_256", "val_large")
        pieces: dict[Split, tuple[Path, Path]] = {
            "train": (train, self._piece("places365_train_standard.txt")),
            "held_out": (self._piece(*sizes), self._piece("places365_val.txt")),
        }
        samples = []
        for split, (images, listing) in pieces.items():
            samples += samples_in(images, read_lines(listing, parse), split)
        return [name for _, name in numbered], samples


def _parse_category(line: str) -> tuple[int, str]:
    """The name is that of the release with class folders: /a/arena/hockey becomes arena-hockey."""
    path, label = line.split()
    return int(label), path.split("/", maxsplit=2)[2].replace("/", "-")
