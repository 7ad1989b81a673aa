"""Writing files so that a reader never meets half of one."""

import csv
import io
import json
import os
import re
import secrets
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import safetensors.torch
from torch import Tensor

from conceptlight.errors import InputError
from conceptlight.io.own_files import guard_of


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary path that takes the place of `path` once the block has ended without an error.

    Within `OwnFiles.guarding`, it never takes the place of a user's file.
    """
    # Beside the target, because a rename is atomic only within one filesystem. Two nodes may share a process id.
    temporary = path.with_name(f".{path.name}.{secrets.token_hex(4)}.tmp")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield temporary
        with temporary.open("r+b") as file:
            os.fsync(file.fileno())  # Or a power cut could keep the rename and lose the contents.
        if guard := guard_of(path):
            guard.make_way(path, temporary)
        temporary.replace(path)
    except OSError as error:
        raise InputError(
            f"Cannot write {path} ({error.strerror}). What was written before is whole: "
            "free some space or mend the permissions, and repeat the command."
        ) from error
    finally:
        with suppress(OSError):
            temporary.unlink()


def leftovers(folder: Path) -> Iterator[tuple[Path, Path]]:
    """The files there that are named as `replacing` names its own, each with the path that it was meant for."""
    for path in folder.glob(".*.tmp"):
        if named := re.fullmatch(r"\.(.+)\.[0-9a-f]{8}\.tmp", path.name):
            yield path, folder / named[1]


def default_cache() -> Path:
    default = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "conceptlight")
    return Path(os.environ.get("CONCEPTLIGHT_CACHE") or default).expanduser()


def require_disk(folder: Path, needed: int, what: str, remedy: str) -> None:
    """Refuse to start on `what` if `folder` has no room for its bytes."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        free = shutil.disk_usage(folder).free
    except OSError as error:
        raise InputError(f"Cannot keep the {what} in {folder} ({error.strerror}). {remedy}") from error
    if needed > free:
        raise InputError(f"The {what} needs {in_bytes(needed)}, and {folder} has {in_bytes(free)} free. {remedy}")


def in_bytes(count: int) -> str:
    return f"{count / 1e9:,.1f} GB" if count >= 1e9 else f"{count / 1e6:.1f} MB"


def for_a_spreadsheet(rows: Iterable[Iterable[object]]) -> bytes:
    """A CSV file that the user will edit. Without the byte order mark, Excel misreads all but ASCII."""
    csv.writer(text := io.StringIO(), lineterminator="\n").writerows(rows)
    return text.getvalue().encode("ascii" if text.getvalue().isascii() else "utf-8-sig", errors="backslashreplace")


def write_bytes(path: Path, content: bytes) -> None:
    with replacing(path) as temporary:
        temporary.write_bytes(content)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as temporary:
        temporary.write_text(text, encoding="utf-8")


def write_json(path: Path, content: Any) -> None:
    write_text(path, json.dumps(content, indent=2, allow_nan=False) + "\n")


def write_tensors(path: Path, tensors: dict[str, Tensor]) -> None:
    # safetensors stores neither channels-last strides nor shared memory.
    plain = {name: tensor.detach().cpu().contiguous().clone() for name, tensor in tensors.items()}
    with replacing(path) as temporary:
        # `save_file` would make the file readable by its owner alone, and models are there to be shared.
        temporary.write_bytes(safetensors.torch.save(plain))
