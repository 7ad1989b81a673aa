"""CIFAR-100 (Krizhevsky, 2009) in its Python version, which is what torchvision downloads."""

import pickle
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from torchvision.datasets import CIFAR100

from conceptlight.arrays import Array
from conceptlight.errors import InputError
from conceptlight.settings import harmless
from datamodules.base import ImageDataModule
from datamodules.catalog import Catalog, Sample, Split
from datamodules.published.download import download_and_unpack
from datamodules.published.layouts import CONCEPT_TABLE, RESTORE, folder_with

_URL, _MD5 = CIFAR100.url, CIFAR100.tgz_md5
_DOWNLOAD_FOLDER = Path("data/cifar100")
_SPLITS: dict[str, Split] = {"train": "train", "test": "held_out"}
_SHAPE = (3, 32, 32)


@dataclass(kw_only=True, eq=False)
class CIFAR100DataModule(ImageDataModule):
    """100 classes of 32 x 32 pixels.

    Args:
        root: The cifar-100-python folder or its parent, which is only ever read. By default, a download in
            data/cifar100.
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
        return folder_with("meta", self._root, [CIFAR100.base_folder], self._key, "the unpacked cifar-100-python")

    @property
    def _root(self) -> Path:
        return Path(self.root or _DOWNLOAD_FOLDER).expanduser()

    def _read(self, seed: int) -> Catalog:
        path = self._folder() / "meta"
        try:
            names, samples = [_text(name) for name in _load(path)["fine_label_names"]], []
            for name, split in _SPLITS.items():
                batch = _load(path := path.with_name(name))
                labels = [int(label) for label in batch["fine_labels"]]
                if not set(labels) <= set(range(len(names))):
                    raise ValueError(f"it has labels outside 0 to {len(names) - 1}")
                images = batch["data"].as_uint8().reshape(len(labels), *_SHAPE)
                samples += [Sample(_Row(images, row), label, split) for row, label in enumerate(labels)]
        except Exception as error:  # The pickle module sets no limit on what a damaged file raises.
            raise InputError(f"Cannot read {path} ({error}). {RESTORE}") from error
        return Catalog(names, samples, concept_table=self._root / CONCEPT_TABLE)


@dataclass(frozen=True, slots=True, eq=False)
class _Row:
    images: Array
    row: int

    def open(self) -> Image.Image:
        return Image.fromarray(self.images[self.row].transpose(1, 2, 0))

    def identity(self) -> str:
        return f"{self.row} {zlib.crc32(self.images[self.row].tobytes())}"


class _StoredArray:
    """Stands in for NumPy's array and dtype in a pickle, and only keeps what they would be built from."""

    def __init__(self, *arguments: object) -> None:
        self.state: Any = None

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def as_uint8(self) -> Array:
        _, shape, _, is_column_major, data = self.state
        return np.frombuffer(data, np.uint8).reshape(shape, order="F" if is_column_major else "C")


class _ArrayUnpickler(pickle.Unpickler):
    """A pickle runs code only through what it names. Torchvision's reader gives it anything; this one, a stand-in."""

    def find_class(self, module: str, name: str) -> type:
        if module.partition(".")[0] == "numpy" and name in ("_reconstruct", "ndarray", "dtype"):
            return _StoredArray
        raise pickle.UnpicklingError(f"it asks for {module}.{name}, and only plain data is loaded")


def _load(path: Path) -> dict[str, Any]:
    with path.open("rb") as file:
        return {_text(key): value for key, value in _ArrayUnpickler(file, encoding="bytes").load().items()}


def _text(value: bytes | str) -> str:
    """Python 2 wrote the official files, and its strings come back as bytes."""
    return value.decode() if isinstance(value, bytes) else value
