"""The error for a user's mistake, and helpers that keep its messages short."""

from collections.abc import Iterable, Mapping, Sequence
from difflib import get_close_matches


class InputError(ValueError):
    """Bad input. The message names the file or key and the remedy; the command line shows it with no traceback."""


class DivergedError(InputError):
    """Training has led to values that are not finite."""


def require_at_least(minimum: float, values: Mapping[str, float | None]) -> None:
    """Refuse any of the named values that lies under `minimum`. None stands for "not set" and passes."""
    for name, value in values.items():
        if value is not None and not value >= minimum:
            raise InputError(f"{name} must be at least {minimum}, not {value}.")


def require_share(values: Mapping[str, float], *, allow_zero: bool = False) -> None:
    """Refuse any of the named values outside (0, 1), or outside [0, 1) with `allow_zero`."""
    for name, value in values.items():
        if not (0 < value < 1 or (allow_zero and value == 0)):
            raise InputError(f"{name} must be {'at least' if allow_zero else 'above'} 0 and below 1, not {value}.")


def some_of(names: Sequence[str], limit: int = 5, between: str = ", ") -> str:
    """Join the first names and count the rest.

    >>> some_of(["a", "b", "c"], limit=2)
    'a, b and 1 more'
    """
    rest = f" and {len(names) - limit} more" if len(names) > limit else ""
    return between.join(names[:limit]) + rest


def first_line(error: Exception) -> str:
    """Of another library's error, to quote in a message."""
    return str(error).strip().partition("\n")[0] or type(error).__name__


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """A sentence to append to a message, or nothing if no known name is close."""
    matches = get_close_matches(name, list(known), n=1)
    return f" Did you mean {matches[0]!r}?" if matches else ""
