"""W&B's files in a run folder. Each start of a run is a part, with a log that `wandb sync` can replay."""

import os
import shlex
import struct
from contextlib import suppress
from pathlib import Path

from conceptlight.errors import InputError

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


def mark_unsent(log: Path) -> None:
    """Note that some rows of an online part may not have reached the server."""
    log.with_suffix(".unsent").touch(exist_ok=False)


def waiting_logs(run_folder: Path) -> list[Path]:
    """The logs that have yet to be uploaded. Links are left out, since they may lead to any file."""
    with suppress(OSError):
        return [
            log
            for log in sorted((run_folder / "wandb").resolve().glob("*run-*/*.wandb"))
            if (log.parent.name.startswith("offline-") or log.with_suffix(".unsent").exists())
            and not log.with_suffix(".wandb.synced").exists()
            and not (log.is_symlink() or log.parent.is_symlink())
            and log.is_file()
        ]
    return []


def sync_command(run_folder: Path) -> str | None:
    """One command for all that is waiting. W&B orders the parts by their start and continues their steps."""
    parts = [log.parent for log in waiting_logs(run_folder)]
    options = [] if all(part.name.startswith("offline-") for part in parts) else ["--no-skip-online"]
    return shlex.join(["wandb", "sync", *options, *map(str, parts)]) if parts else None


def mend(log: Path) -> bool:
    """Undo what a kill or a full disk leaves, since `wandb sync` drops every later part when it meets either.

    Half a record at the end is cut off, and a log that ends before it names its run is set aside. Returns whether
    either was done.
    """
    with suppress(OSError):
        n_records = end = 0
        with log.open("rb") as file:
            if not _SIGNATURE.startswith(file.read(len(_SIGNATURE))):
                return False
            position, size = file.tell(), log.stat().st_size
            while len(header := file.read(_CHUNK.size)) == _CHUNK.size:
                _, length, kind = _CHUNK.unpack(header)
                position += _CHUNK.size + length
                if kind in _KINDS_THAT_END_A_RECORD and position <= size:
                    n_records, end = n_records + 1, position
                if (padding := -position % _BLOCK_SIZE) < _CHUNK.size:
                    position += padding
                file.seek(position)
        if n_records < 2:  # The second record names the run.
            log.rename(log.with_suffix(".empty"))
        elif end < size:
            os.truncate(log, end)
        return n_records < 2 or end < size
    return False
