"""One look for every progress bar."""

import sys
from collections.abc import Iterable
from typing import Any

from tqdm.auto import tqdm

_SECONDS_BEFORE_A_LOG_LINE = 5
_SECONDS_BETWEEN_LOG_LINES = 15


def progress_bar(description: str, items: Iterable[Any] | None = None, *, show: bool = True, **options: Any) -> tqdm:
    """A bar that vanishes when done. In a log file it appears only for long work, and is redrawn rarely."""
    if not sys.stderr.isatty() and "ipykernel" not in sys.modules:
        pause = _SECONDS_BETWEEN_LOG_LINES
        options = {"delay": _SECONDS_BEFORE_A_LOG_LINE, "mininterval": pause, "maxinterval": 10 * pause, **options}
    return tqdm(items, desc=description, disable=not show, leave=False, dynamic_ncols=True, **options)
