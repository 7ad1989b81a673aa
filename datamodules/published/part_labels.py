"""What the readers of datasets with part labels share."""

import re
from collections.abc import Mapping, Sequence

import numpy as np

from conceptlight.arrays import Array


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
