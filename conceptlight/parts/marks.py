"""The parts of an object, and which part a concept is about."""

import re
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple, Self

from conceptlight.io.images import Box

Point = tuple[float, float]

KEYPOINT_BOX = 0.3
"""The side of a part that is marked only by a point, as a share of the object's."""

_IRREGULAR_PLURALS = {"feet": "foot", "hooves": "hoof", "teeth": "tooth", "leaves": "leaf", "nuclei": "nucleus"}


class Part(NamedTuple):
    """One visible part in one picture. Coordinates are shares of the picture's width and height.

    A picture may hold several parts of one name, such as two wings.
    """

    name: str
    box: Box
    point: Point | None = None
    """The keypoint, in data that has them."""

    @property
    def middle(self) -> Point:
        left, top, right, bottom = self.box
        return self.point or ((left + right) / 2, (top + bottom) / 2)

    @classmethod
    def within(cls, frame: Box, name: str, box: Box, point: Point | None = None) -> Self | None:
        """From pixels, for a picture that shows `frame` of the file. None if the part lies outside."""
        left, top, right, bottom = frame

        def as_shares(x: float, y: float) -> Point:
            return (x - left) / (right - left), (y - top) / (bottom - top)

        x0, y0, x1, y1 = (min(max(share, 0.0), 1.0) for share in (*as_shares(*box[:2]), *as_shares(*box[2:])))
        point = point and as_shares(*point)
        if x0 >= x1 or y0 >= y1 or (point and not 0 <= min(point) <= max(point) <= 1):
            return None
        return cls(name, (x0, y0, x1, y1), point)


def box_around(point: Point, whole: Box) -> Box:
    """The box of a part that is marked only by a point: centred on it, with a fixed share of the object's sides."""
    (x, y), (left, top, right, bottom) = point, whole
    dx, dy = KEYPOINT_BOX * (right - left) / 2, KEYPOINT_BOX * (bottom - top) / 2
    return x - dx, y - dy, x + dx, y + dy


def part_named_in(concept: str, parts: Mapping[str, Sequence[str]]) -> str | None:
    """The first part that the concept mentions in whole words, by its name or by one of its other names.

    >>> parts = {"beak": ["bill"], "head": [], "leg": []}
    >>> [part_named_in(text, parts) for text in ("bill longer than head", "Yellow_Legs", "forehead")]
    ['beak', 'leg', None]
    >>> [part_named_in(text, {"nose": [], "patch": []}) for text in ("wet noses", "white patches")]
    ['nose', 'patch']
    """
    text = _words(concept)
    mentions = [
        (text.find(_words(name)), -len(name), part)
        for part, other_names in parts.items()
        for name in (part, *other_names)
        if _words(name) in text
    ]
    return min(mentions)[2] if mentions else None


@lru_cache(maxsize=4096)
def _words(text: str) -> str:
    """In lower case and a crude singular, with a space on both sides of each."""
    words = (_IRREGULAR_PLURALS.get(word, word) for word in re.findall(r"[^\W_]+", text.casefold()))
    return f" {' '.join(re.sub('(?<=[sxzh])es?$|(?<!s)s$', '', re.sub('ies$', 'y', word)) for word in words)} "
