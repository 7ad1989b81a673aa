"""The training images' activation codes, in a .npy file. ImageNet's take 58 GB, so they are never held in memory.

Only rank 0 needs to see the file. The others send it their rows.
"""

import hashlib
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from conceptlight import distributed, inference
from conceptlight.arrays import Array
from conceptlight.files import replacing
from conceptlight.models.codes import recording_codes

BYTES_PER_VALUE = 2
_VALUES_AT_ONCE = 1 << 23


class Recorded(NamedTuple):
    """As `Splitter.split` takes them."""

    layer_widths: Array
    labels: Array
    features: Array


def record_codes(model: nn.Module, batches: inference.Batches, path: Path, progress: str | None = None) -> Recorded:
    """One pass, which writes the codes of `model.backbone` to `path`. Every rank receives the rest."""
    answers, widths = list[list[Tensor]](), list[int]()

    def chunks() -> Iterator[Array]:
        waiting = list[Tensor]()
        with recording_codes(model.get_submodule("backbone")) as blocks:
            for images, labels in inference.on_device_of(model, batches, progress):
                answers.append(inference.copied(labels, model(images).features))
                widths[:] = [block.shape[1] for block in blocks]
                waiting += [torch.cat(blocks, dim=1).cpu()] if blocks else []
                blocks.clear()
                if sum(map(torch.numel, waiting)) >= _VALUES_AT_ONCE:
                    yield torch.cat(waiting).numpy()
                    waiting = []
        if waiting:
            yield torch.cat(waiting).numpy()

    with inference.evaluating(model):
        parts = distributed.to_first_rank(chunks())
        if distributed.rank() == 0:
            _write(path, parts)
        else:
            list(parts)
    labels, features = inference.joined(answers)
    inference.require_finite(features)
    return Recorded(np.array(max(distributed.gather(widths), key=len)), labels.numpy(), features.numpy())


def open_codes(path: Path) -> Array:
    """Mapped, and not to be written to."""
    return np.load(path, mmap_mode="r")


def open_on_each_rank(path: Path) -> Array | None:
    """None on a rank that does not see rank 0's file, or whose network filesystem still shows an older one."""
    expected = distributed.on_first_rank(lambda: _mark(open_codes(path)))
    try:
        return codes if _mark(codes := open_codes(path)) == expected else None
    except (OSError, ValueError, EOFError):
        return None


def _mark(codes: Array) -> tuple[tuple[int, ...], bytes]:
    return codes.shape, hashlib.sha256(codes[:: len(codes) // 16 + 1].tobytes()).digest()


def _write(path: Path, parts: Iterator[tuple[int, Array]]) -> None:
    """Each rank's rows gather in a file of their own, since it is not known where they will start."""
    n_rows, width, files = 0, 0, dict[int, IO[bytes]]()
    with replacing(path) as temporary, temporary.open("wb") as whole, ExitStack() as stack:
        path.unlink(missing_ok=True)  # Or an earlier epoch's codes would take as much room again.
        _write_header(whole, 0, 0)
        for rank, chunk in parts:
            if rank not in files:
                files[rank] = stack.enter_context(tempfile.TemporaryFile(dir=path.parent)) if rank else whole
            files[rank].write(chunk.data)
            n_rows, width = n_rows + len(chunk), chunk.shape[1]
        for rank in sorted(files.keys() - {0}):
            with files[rank] as own:
                own.seek(0)
                shutil.copyfileobj(own, whole)
        whole.seek(0)
        _write_header(whole, n_rows, width)


def _write_header(file: IO[bytes], n_rows: int, width: int) -> None:
    """NumPy pads it to 128 bytes for any such shape."""
    header = {"descr": np.dtype(np.float16).str, "fortran_order": False, "shape": (n_rows, width)}
    np.lib.format.write_array_header_1_0(file, header)
