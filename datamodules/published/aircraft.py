"""FGVC-Aircraft (Maji et al., 2013) in its official layout."""

from dataclasses import dataclass
from pathlib import Path

from PIL import Image

from conceptlight.errors import InputError
from conceptlight.io.images import frame_of, open_image
from conceptlight.settings import harmless
from datamodules.base import ImageDataModule
from datamodules.catalog import Catalog, ImageFile, Sample, Split
from datamodules.published.download import download_and_unpack
from datamodules.published.layouts import CONCEPT_TABLE, RESTORE, folder_with, read_lines

_URL = "https://www.robots.ox.ac.uk/~vgg/data/fgvc-aircraft/archives/fgvc-aircraft-2013b.tar.gz"
_MD5 = "d4acdd33327262359767eeaa97a4f732"
_DOWNLOAD_FOLDER = Path("data/aircraft")
_SUBFOLDERS = ["data", "fgvc-aircraft-2013b/data", "fgvc-aircraft-2013b/fgvc-aircraft-2013b/data"]
_SPLITS: dict[str, Split] = {"trainval": "train", "test": "held_out"}
_BANNER_PIXELS = 20


@dataclass(kw_only=True, eq=False)
class AircraftDataModule(ImageDataModule):
    """100 variants of aircraft, without the copyright banner at the foot of each image.

    Args:
        root: The fgvc-aircraft-2013b folder or its parent, which is only ever read. By default, a download in
            data/aircraft.
    """

    _has_official_splits = True

    root: Path | None = harmless(None)

    def download(self) -> None:
        if self.root is None:
            download_and_unpack(_URL, _MD5, _DOWNLOAD_FOLDER, self._key)

    def _check_root(self) -> None:
        if self.root is not None:
            self._folder()

    def _folder(self) -> Path:
        return folder_with("variants.txt", self._root, _SUBFOLDERS, self._key, "the unpacked fgvc-aircraft-2013b")

    @property
    def _root(self) -> Path:
        return Path(self.root or _DOWNLOAD_FOLDER).expanduser()

    def _read(self, seed: int) -> Catalog:
        folder = self._folder()
        labels = {name: label for label, name in enumerate(read_lines(folder / "variants.txt", str))}

        def parse(line: str) -> tuple[WithoutBanner, int]:
            image, variant = line.split(maxsplit=1)
            return WithoutBanner(ImageFile(folder / "images" / f"{image}.jpg")), labels[variant]

        samples = [
            Sample(picture, label, split)
            for name, split in _SPLITS.items()
            for picture, label in read_lines(folder / f"images_variant_{name}.txt", parse)
        ]
        return Catalog(list(labels), samples, concept_table=self._root / CONCEPT_TABLE)


@dataclass(frozen=True, slots=True)
class WithoutBanner:
    """Not a box on the file, which would record the model as trained on crops of the object."""

    source: ImageFile

    def open(self) -> Image.Image:
        _, _, width, height = frame_of(self.source.path)
        if height <= _BANNER_PIXELS:
            raise InputError(f"{self.source.path} is no higher than its banner of {_BANNER_PIXELS} pixels. {RESTORE}")
        return open_image(self.source.path, (0, 0, width, height - _BANNER_PIXELS), self.source.ranges)

    def identity(self) -> str:
        return f"{self.source.identity()} without banner"
