"""What reaches the terminal: our own lines, once however many ranks there are, and no routine chatter."""

import logging
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

from tqdm import tqdm

log = logging.getLogger("conceptlight")

BAD_INPUT = 2
"""The exit status after a user's mistake."""

_LIBRARIES_LEVELS = {
    **dict.fromkeys(("lightning", "lightning.pytorch", "lightning.fabric"), logging.WARNING),
    "lightning.pytorch.profilers": logging.INFO,  # A profiler's report was asked for.
    "lightning.fabric.strategies.launchers": logging.INFO,  # It tells of a killed rank.
}
_ROUTINE_WARNINGS = (
    r"Checkpoint directory .* is not empty",  # a user's ModelCheckpoint serves each stage in turn
    r".*does not have many workers",  # chosen from the hardware
    r".*smaller than the logging interval",  # each epoch is logged in any case
    r"You defined a `validation_step` but have no",  # a callback validates
    r"\w+\.epochs has no effect: the Trainer",  # trainer.max_epochs caps each stage
    r"Image size .* could be decompression bomb",  # such an image is refused
    r"`isinstance\(treespec, LeafSpec\)` is deprecated",  # between Lightning and torch
)


class _Lines(logging.Handler):
    """Results go to standard output, and warnings to standard error."""

    def emit(self, record: logging.LogRecord) -> None:
        is_warning = record.levelno >= logging.WARNING
        stream = sys.stderr if is_warning else sys.stdout
        # On a terminal, an open bar is taken down for the line and drawn again under it.
        with tqdm.external_write_mode(stream) if stream.isatty() else nullcontext():
            line, encoding = "warning: " * is_warning + record.getMessage(), stream.encoding or "utf-8"
            print(line.encode(encoding, "backslashreplace").decode(encoding), file=stream, flush=True)


@contextmanager
def console(*, own_lines: bool = True) -> Iterator[None]:
    """Afterwards, log levels and filters of warnings are as they were.

    Args:
        own_lines: False leaves our messages to the handlers of the caller's own logging.
    """
    handler, levels = _Lines(), {each: each.level for each in (log, *map(logging.getLogger, _LIBRARIES_LEVELS))}
    if own_lines:
        log.addHandler(handler)
    log.setLevel(log.level or logging.INFO)
    try:
        with warnings.catch_warnings():
            yield
    finally:
        log.removeHandler(handler)
        for logger, level in levels.items():
            logger.setLevel(level)


@contextmanager
def silently() -> Iterator[None]:
    level = log.level
    log.setLevel(logging.ERROR)
    try:
        yield
    finally:
        log.setLevel(level)


def error_line(error: Exception) -> str:
    # An error from a loader's worker comes back with that worker's traceback in front of the message.
    return f"error: {str(error).rpartition('InputError: ')[2].strip()}"


def quieten_libraries() -> None:
    """Call it after Lightning is imported, since the import sets Lightning's log level."""
    for name, level in _LIBRARIES_LEVELS.items():
        logging.getLogger(name).setLevel(level)
    for message in _ROUTINE_WARNINGS:
        warnings.filterwarnings("ignore", message=message)


def leave_the_talking_to_first_rank() -> None:
    log.setLevel(logging.ERROR)
