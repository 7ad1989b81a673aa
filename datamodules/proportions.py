"""`image_size: auto`: a size that keeps the proportions that the images usually have."""

import math
from collections.abc import Sequence
from contextlib import suppress
from statistics import median

from conceptlight.io.images import UnreadableImageError, glance_at
from datamodules.catalog import ImageFile, Picture, source_of

AUTO_SIDE = 168
USUAL_PATCH = 14

_PICTURES = 100
_STEP, _MOST_STEPS = 4 / 3, 5


def usual_ratio(pictures: Sequence[Picture]) -> float:
    """The median of width over height, as a power of 4/3.

    That distorts the usual image by 15% at most, and lets other seeds and subsets of the data share a feature cache.
    """
    ratios = []
    for picture in map(source_of, pictures[:: max(len(pictures) // _PICTURES, 1)]):
        with suppress(UnreadableImageError):  # The check of the files names it.
            if isinstance(picture, ImageFile):
                width, height = glance_at(picture.location, picture.box, AUTO_SIDE)[0].size
            else:
                width, height = picture.open().size
            ratios.append(math.log(width / height, _STEP))
    return _STEP ** max(-_MOST_STEPS, min(round(median(ratios or [0])), _MOST_STEPS))


def size_for(ratio: float, patch_size: int) -> tuple[int, int]:
    """A height and a width in whole patches, with about the area of a square of `AUTO_SIDE`.

    >>> size_for(1, 14), size_for(4 / 3, 14), size_for(9 / 16, 16)
    ((168, 168), (140, 196), (224, 128))
    """
    height, width = (max(round(AUTO_SIDE * ratio**power / patch_size), 1) * patch_size for power in (-0.5, 0.5))
    return height, width
