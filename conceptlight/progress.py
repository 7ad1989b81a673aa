"""One look for every progress bar."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from tqdm.auto import tqdm

_SECONDS_BEFORE_A_LOG_LINE = 5
_SECONDS_BETWEEN_LOG_LINES = 15

_is_showing = ContextVar("is_showing", default=False)
is_showing = _is_showing.get


@contextmanager
def showing(show: bool) -> Iterator[None]:
    """Tells splitters, whose interface has no argument for it, whether to show a bar."""
    token = _is_showing.set(show)
    try:
        yield
    finally:
        _is_showing.reset(token)


def progress_bar(description: str, items: Iterable[Any] | None = None, *, show: bool = True, **options: Any) -> tqdm:
    """A bar that vanishes when done. In a log file it appears only for long work, and is redrawn rarely."""
    if not sys.stderr.isatty() and "ipykernel" not in sys.modules:
        pause = _SECONDS_BETWEEN_LOG_LINES
        options = {"delay": _SECONDS_BEFORE_A_LOG_LINE, "mininterval": pause, "maxinterval": 10 * pause, **options}
    return tqdm(items, desc=description, disable=not show, leave=False, dynamic_ncols=True, **options)
