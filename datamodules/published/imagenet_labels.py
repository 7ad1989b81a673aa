"""The classes of ImageNet's validation images, whose archive has none, from whichever source is at hand."""

import io
import tarfile
from collections.abc import Callable
from pathlib import Path
from xml.etree import ElementTree

from scipy.io import loadmat

from conceptlight.errors import InputError
from conceptlight.progress import progress_bar
from datamodules.published.layouts import RESTORE, read_lines

_DEVKIT = "ILSVRC2012_devkit_t12"
_DEVKIT_FILES = ("data/meta.mat", "data/ILSVRC2012_validation_ground_truth.txt")


def read_validation_synsets(images: Path, root: Path) -> tuple[Path, dict[str, str]]:
    """The source, and the synset of each image by its name without the extension."""
    folders = [images.parent, root]
    if (inner := images.parent.absolute()).name == "CLS-LOC":  # Kaggle keeps the labels above ILSVRC/Data/.
        folders += inner.parents[1:3]
    readers: dict[str, Callable[[Path], dict[str, str]]] = {
        "LOC_val_solution.csv": _from_solution,
        _DEVKIT: _from_devkit,
        f"{_DEVKIT}.tar.gz": _from_devkit,
        "Annotations/CLS-LOC/val": _from_xml,
    }
    for name, read in readers.items():
        for folder in folders:
            if (folder / name).exists():
                return folder / name, read(folder / name)
    if synsets := _from_xml(images):  # The archive of boxes unpacks into val/ too.
        return images, synsets
    raise InputError(
        f"The images in {images} have no labels. Put {_DEVKIT}.tar.gz or Kaggle's LOC_val_solution.csv in {root}, "
        "or sort them into a folder for each synset."
    )


def _from_solution(path: Path) -> dict[str, str]:
    """A row has an image, and then a synset and four coordinates for each box. All its boxes are of one class."""

    def parse(line: str) -> tuple[str, str]:
        image, boxes = line.replace('"', "").split(",")
        return image, boxes.split()[0]

    return {image: synset for image, synset in read_lines(path, parse) if image != "ImageId"}


def _from_devkit(path: Path) -> dict[str, str]:
    """Line n is of image n. It holds the devkit's own number of a class, which is not its place among the synsets."""
    try:
        meta, truth = _devkit_files(path)
        rows = loadmat(io.BytesIO(meta), squeeze_me=True)["synsets"]
        synsets = {int(row["ILSVRC2012_ID"]): str(row["WNID"]) for row in rows}
        return {f"ILSVRC2012_val_{n:08}": synsets[int(line)] for n, line in enumerate(truth.split(), start=1)}
    except Exception as error:  # SciPy sets no limit on what a damaged file raises.
        raise InputError(f"Cannot read {' and '.join(_DEVKIT_FILES)} from {path} ({error}). {RESTORE}") from error


def _devkit_files(path: Path) -> list[bytes]:
    if path.is_dir():
        return [(path / name).read_bytes() for name in _DEVKIT_FILES]
    with tarfile.open(path) as tar:
        return [file.read() for name in _DEVKIT_FILES if (file := tar.extractfile(f"{_DEVKIT}/{name}"))]


def _from_xml(folder: Path) -> dict[str, str]:
    synsets = {}
    for path in progress_bar("reading annotations", sorted(folder.glob("[!.]*.xml")), unit="file"):
        try:
            synsets[path.stem] = ElementTree.parse(path).findtext("object/name", "").strip()
        except (OSError, ElementTree.ParseError) as error:
            raise InputError(f"Cannot read {path} ({error}). {RESTORE}") from error
    return synsets
