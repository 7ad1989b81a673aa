"""A model's calibrations. `fit` writes number 0, each `calibrate` adds the next, and none is ever replaced."""

from pathlib import Path

from filelock import FileLock
from safetensors.torch import load_file
from torch import Tensor

from conceptlight.copies.seen import Seen
from conceptlight.errors import InputError
from conceptlight.io.files import write_tensors


def numbers(folder: Path) -> list[int]:
    names = (path.stem for path in folder.glob("calibrations/*.safetensors"))
    return sorted({0, *(int(name) for name in names if name.isdecimal())})


def file_of(folder: Path, number: int) -> Path:
    return folder / (f"calibrations/{number}.safetensors" if number else "calibration.safetensors")


def read(folder: Path, number: int | None) -> tuple[Tensor, Tensor, Tensor | None]:
    """Features [n, K], labels [n] and, if the model measures them, distances [n]. With no number, the latest."""
    known = numbers(folder)
    if number is not None and number not in known:
        raise InputError(f"{folder} has no calibration {number}. It has: {', '.join(map(str, known))}.")
    tensors = load_file(file_of(folder, known[-1] if number is None else number))
    return tensors["features"], tensors["labels"], tensors.get("distances")


def seen(folder: Path, number: int) -> Seen:
    """Its images, which a test of it must leave out."""
    return Seen.read(file_of(folder, number))


def write(folder: Path, number: int, features: Tensor, labels: Tensor, distances: Tensor | None, images: Seen) -> None:
    measured = {} if distances is None else {"distances": distances}
    write_tensors(file_of(folder, number), {"features": features, "labels": labels, **measured, **images.tensors()})


def lock(folder: Path) -> FileLock:
    """To hold around `add`. Asking for it shows whether the folder can be written to."""
    try:
        (folder / "calibrations").mkdir(exist_ok=True)
        (folder / "calibrations" / ".lock").touch()
    except OSError as error:
        raise InputError(f"Cannot write to {folder} ({error.strerror}). Work on a copy of it.") from error
    return FileLock(folder / "calibrations" / ".lock")


def add(folder: Path, features: Tensor, labels: Tensor, distances: Tensor | None, images: Seen) -> int:
    write(folder, number := numbers(folder)[-1] + 1, features, labels, distances, images)
    return number
