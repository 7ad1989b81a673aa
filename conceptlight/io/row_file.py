"""A matrix with a row for each training image, in a .npy file, because at ImageNet's size memory does not hold it.

Only rank 0 needs to see the file. The others send it their rows.
"""

import hashlib
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import IO, Literal

import numpy as np
import torch
from torch import Tensor

from conceptlight import distributed
from conceptlight.arrays import Array
from conceptlight.io.files import replacing

_VALUES_AT_ONCE = 1 << 23


class _ReadingError(Exception):
    """Carries an OSError of the images' loader past the code that would blame it on the file."""


def write_rows(path: Path, batches: Iterable[Tensor]) -> None:
    """Every rank calls this with its share of the rows, in order."""
    parts = distributed.to_first_rank(_chunks(batches))
    if distributed.rank() == 0:
        _write(path, parts)
    else:
        list(parts)


def write_rows_alone(path: Path, batches: Iterable[Tensor]) -> None:
    _write(path, ((0, chunk) for chunk in _chunks(batches)))


def open_rows(path: Path, mode: Literal["r", "c"] = "r") -> Array:
    """Mapped. With "c" it can be written to, which torch asks for, and the file still never changes."""
    return np.load(path, mmap_mode=mode)


def open_on_each_rank(path: Path, mode: Literal["r", "c"] = "r") -> Array | None:
    """None on a rank that does not see rank 0's file, or whose network filesystem still shows an older one."""
    expected = distributed.on_first_rank(lambda: _mark(open_rows(path)))
    try:
        return rows if _mark(rows := open_rows(path, mode)) == expected else None
    except (OSError, ValueError, EOFError):
        return None


def table_on_each_rank(path: Path) -> Tensor:
    """Mapped where the file is seen. Any other rank is sent a copy."""
    rows = open_on_each_rank(path, "c")
    if not all(distributed.gather(rows is not None)):
        copy = distributed.on_first_rank(lambda: np.load(path))
        rows = copy if rows is None else rows
    return torch.from_numpy(rows)


def _mark(rows: Array) -> tuple[tuple[int, ...], bytes]:
    return rows.shape, hashlib.sha256(rows[:: len(rows) // 16 + 1].tobytes()).digest()


def _chunks(batches: Iterable[Tensor]) -> Iterator[Array]:
    waiting, n_values = list[Tensor](), 0
    try:
        for batch in batches:
            waiting.append(batch.to("cpu", copy=True))  # A tensor from a loader's worker holds a file descriptor.
            if (n_values := n_values + batch.numel()) >= _VALUES_AT_ONCE:
                yield torch.cat(waiting).numpy()
                waiting, n_values = [], 0
    except OSError as error:
        raise _ReadingError from error
    if waiting:
        yield torch.cat(waiting).numpy()


def _write(path: Path, parts: Iterator[tuple[int, Array]]) -> None:
    try:
        with replacing(path) as temporary, temporary.open("wb") as file:
            path.unlink(missing_ok=True)  # Or an earlier pass's rows would take as much room again.
            _write_in_rank_order(file, parts, path.parent)
    except _ReadingError as error:
        raise error.__cause__ from None  # type: ignore[misc]


def _write_in_rank_order(whole: IO[bytes], parts: Iterator[tuple[int, Array]], folder: Path) -> None:
    """Each rank's rows gather in a file of their own, since it is not known where they will start."""
    n_rows, last, files = 0, np.empty((0, 0)), {0: whole}
    _write_header(whole, n_rows, last)
    with ExitStack() as stack:
        for rank, last in parts:
            if rank not in files:
                files[rank] = stack.enter_context(tempfile.TemporaryFile(dir=folder))
            files[rank].write(last.tobytes())
            n_rows += len(last)
        for rank in sorted(files)[1:]:
            with files[rank] as own:
                own.seek(0)
                shutil.copyfileobj(own, whole)
    _write_header(whole, n_rows, last)


def _write_header(file: IO[bytes], n_rows: int, like: Array) -> None:
    """NumPy pads it to 128 bytes for any such shape."""
    file.seek(0)
    header = {"descr": like.dtype.str, "fortran_order": False, "shape": (n_rows, like.shape[1])}
    np.lib.format.write_array_header_1_0(file, header)
