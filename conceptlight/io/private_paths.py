"""Leaving this machine's paths, which often hold a user's name, out of the files that people send on."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path, PureWindowsPath
from typing import Any

HIDDEN = "<path>"

_HUB_NAME = re.compile(r"(hf[-_]hub:)?\w[\w.-]*/\w[\w.-]*(@[\w.-]+)?")
# Names of classes and parts, and a regular expression: a slash in them is no path's.
_PLAIN_TEXT = re.compile(r"data\.(.*\.)?(classes|class_weights|group|names)|concept_set\.parts")


def without_paths(value: Any, key: str = "") -> Any:
    """Settings at any depth, with `HIDDEN` for each path. `key` is where they stand in the config.

    >>> without_paths({"root": "/home/ada/birds", "names": ["facebook/dinov2-small", "D:/ada"]})
    {'root': '<path>', 'names': ['facebook/dinov2-small', '<path>']}
    """
    if isinstance(value, Mapping):
        return {without_paths(k, key): without_paths(v, f"{key}.{k}".removeprefix(".")) for k, v in value.items()}
    if isinstance(value, list | tuple):
        return [without_paths(each, key) for each in value]
    return HIDDEN if is_path(value, key) else value


def is_path(value: Any, key: str = "") -> bool:
    """Any text with a slash of either kind, but for a model's name on the hub. So a URL counts as one."""
    if not isinstance(value, str):
        return False
    if _PLAIN_TEXT.fullmatch(key):
        return bool(re.match(r"([A-Za-z]:[/\\]|/)[\w .-]+[/\\]\w", value))
    if _HUB_NAME.fullmatch(value):
        return os.path.exists(value)  # noqa: PTH110 (`Path.exists` raises at too long a name)
    return bool(re.search(r"[/\\]|^~\w|^local-dir:", value))


def last_name(path: str | os.PathLike[str]) -> str:
    """Of a path of any system. A home folder's is its user's."""
    name = PureWindowsPath(path).name
    return "~" if name == Path.home().name else name


def shortened(paths: Sequence[Path], least: int = 1) -> list[Path]:
    """From the working folder if they lie in it, and otherwise by as few of their last names as tell them apart.

    >>> [each.as_posix() for each in shortened([Path("/far/ada/run"), Path("/far/ada/more/run")])]
    ['run', 'more/run']
    """
    here, home = Path.cwd(), Path.home()
    whole = [Path(os.path.abspath(path)) for path in paths]  # noqa: PTH100 (a link keeps the name that was typed)
    n_shared = len(set.intersection(*(set(path.parents) for path in whole))) if whole else 0

    def tail(path: Path, length: int) -> Path:
        if path.is_relative_to(here) and here != here.parent and not (here in home.parents and home in path.parents):
            return path.relative_to(here)
        parts = ("~", *path.relative_to(home).parts) if path.is_relative_to(home) else path.parts[1:]
        return Path(*parts[-max(min(length, len(path.parts) - n_shared), least) :])

    for length in range(1, max((len(path.parts) for path in whole), default=1) + 1):
        tails = [tail(path, length) for path in whole]
        if len(set(tails)) == len(set(whole)):
            break
    return tails
