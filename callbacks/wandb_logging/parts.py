"""W&B's files in a run folder. Each start of a run is a part, with a log that `wandb sync` can replay."""

import logging
import os
import shlex
import struct
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from conceptlight.errors import InputError

log = logging.getLogger("conceptlight")

# A log is in LevelDB's format: blocks of chunks, each with a checksum, a length and a kind.
_SIGNATURE = b":W&B\xe1\xbe\x00"
_BLOCK_SIZE = 32768
_CHUNK = struct.Struct("<IHB")
_KINDS_THAT_END_A_RECORD = (1, 4)


def refuse_settings_file(run_folder: Path) -> None:
    """W&B obeys such a file when it is started in that folder, and a run folder may be someone else's work."""
    for path in (run_folder / "wandb" / "settings", run_folder / ".wandb" / "settings"):
        if os.path.isfile(path) and path.stat().st_size:  # noqa: PTH113 (Path.is_file raises in a closed folder)
            raise InputError(
                f"{path} could make W&B send your data and key to another server. "
                "Delete it, and use the WANDB_ variables for settings of your own."
            )


@contextmanager
def unsent_unless_done(part: Path) -> Iterator[None]:
    """Unless the block comes to its end, a mark stays: some of the part's rows may not have reached the server."""
    mark = part.with_suffix(".unsent")
    with suppress(OSError):
        mark.touch(exist_ok=False)
    yield
    mark.unlink(missing_ok=True)


def waiting_logs(run_folder: Path) -> list[Path]:
    """The logs that have yet to be uploaded. Links are left out, since they may lead to any file."""
    with suppress(OSError):
        return [
            part
            for part in sorted((run_folder / "wandb").resolve().glob("*run-*/*.wandb"))
            if (part.parent.name.startswith("offline-") or part.with_suffix(".unsent").exists())
            and not part.with_suffix(".wandb.synced").exists()
            and not (part.is_symlink() or part.parent.is_symlink())
            and part.is_file()
        ]
    return []


def say_how_to_upload(run_folder: Path) -> None:
    """One command for all that is waiting. W&B orders the parts by their start and continues their steps."""
    if folders := [part.parent for part in waiting_logs(run_folder)]:
        options = [] if all(folder.name.startswith("offline-") for folder in folders) else ["--no-skip-online"]
        command = shlex.join(["wandb", "sync", *options, *map(str, folders)])
        log.info("W&B does not have all of this run yet. To upload: %s", command)


def mend(part: Path) -> bool:
    """Undo what a kill or a full disk leaves, for which W&B has no remedy.

    `wandb sync` stops at a log that ends in mid-record and drops every later part, and each new try sends that log's
    rows again. So half a record at the end is cut off, and a log that ends before it names its run is set aside.
    Returns whether either was done.
    """
    with suppress(OSError):
        n_records = end = 0
        with part.open("rb") as file:
            if not _SIGNATURE.startswith(file.read(len(_SIGNATURE))):
                return False
            position, size = file.tell(), part.stat().st_size
            while len(header := file.read(_CHUNK.size)) == _CHUNK.size:
                _, length, kind = _CHUNK.unpack(header)
                position += _CHUNK.size + length
                if kind in _KINDS_THAT_END_A_RECORD and position <= size:
                    n_records, end = n_records + 1, position
                if (padding := -position % _BLOCK_SIZE) < _CHUNK.size:
                    position += padding
                file.seek(position)
        if n_records < 2:  # The second record names the run.
            part.rename(part.with_suffix(".empty"))
        elif end < size:
            os.truncate(part, end)
        return n_records < 2 or end < size
    return False
