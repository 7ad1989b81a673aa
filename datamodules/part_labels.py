"""What the readers of datasets with part labels share."""

import json
import logging
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from conceptlight.arrays import Array
from conceptlight.errors import InputError

log = logging.getLogger("conceptlight")

RESTORE = "Restore it from the official archive."


def folder_with(entry: str, root: Path | None, subfolders: Sequence[str], key: str, expected: str) -> Path:
    """`root`, or the first of its `subfolders`, whichever holds `entry`. It may be a glob pattern."""
    if root is None:
        raise InputError(f"No dataset was given. Pass --{key}.root DIR, where DIR holds {expected}.")
    root = Path(root).expanduser()
    for folder in (root, *(root / name for name in subfolders)):
        if any(folder.glob(entry)):
            return folder
    problem = f"There is no {entry} in {root}" if root.is_dir() else f"There is no folder {root}"
    raise InputError(f"{problem}. Point --{key}.root at a folder that holds {expected}.")


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read {path} ({error}). {RESTORE}") from error


def report_left_out(dataset: str, counts: Counter[str]) -> None:
    if counts := +counts:
        log.info("Left out of %s: %s.", dataset, ", ".join(f"{n:,} {what}" for what, n in counts.items()))


def parts_as_attributes(parts_of_class: Mapping[str, Sequence[str]]) -> tuple[Array, list[str]]:
    """[C, A] and the A names: one attribute for each part of each class.

    The part comes first, so that `part_named_in` finds it even if the name of the class mentions another.

    >>> parts_as_attributes({"dog": ["ear", "leg"], "ox": ["ear"]})[1]
    ['ear of a dog', 'leg of a dog', 'ear of an ox']
    """
    pairs = [(name, part) for name, parts in parts_of_class.items() for part in parts]
    attributes = np.array([[owner == name for owner, _ in pairs] for name in parts_of_class], float)
    return attributes, [f"{part} of {_article(name)} {name}" for name, part in pairs]


def _article(noun: str) -> str:
    return "an" if re.match("(?!eu)[aeiou]", noun.lower()) else "a"
