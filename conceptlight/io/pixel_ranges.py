"""Scaling images of more than 8 bits a channel. A 16-bit file often holds 10 or 12, and does not say so."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

Range = tuple[float, float]
"""The values that become black and white."""

_USUAL_WHITES = (255, 1023, 4095, 16383, 65535)


class Extent(NamedTuple):
    """The values that one image uses."""

    is_float: bool
    low: float
    high: float


@dataclass(frozen=True)
class PixelRanges:
    """One for files of integers, and one for files of floats. Without one, each such image is scaled by itself.

    Attributes:
        least_side: A JPEG is decoded at a half, a quarter or an eighth of its size, if both sides stay this long.
    """

    integers: Range | None = None
    floats: Range | None = None
    least_side: int | None = None

    def of_kind(self, is_float: bool) -> Range | None:
        return self.floats if is_float else self.integers

    @staticmethod
    def of(stored: dict[str, Any]) -> "PixelRanges":
        """From what `asdict` gave."""
        integers, floats = ((each[0], each[1]) if (each := stored[kind]) else None for kind in ("integers", "floats"))
        return PixelRanges(integers, floats, stored.get("least_side"))


NO_RANGES = PixelRanges()
WHOLE_RANGES = PixelRanges(integers=(0, 65535), floats=(0, 1))
"""Those of format 1, which also decoded every JPEG whole, and took a file's first page for the image."""


def extent_of(values: np.ndarray) -> Extent:
    """Of [H, W] or [H, W, channels]. A value counts if a block of 2 x 2 pixels reaches it, so hot pixels do not."""
    if not np.isfinite(values).all():
        raise ValueError("some of its pixels are NaN or infinite")
    blocks = [values[1:, 1:], values[1:, :-1], values[:-1, 1:], values[:-1, :-1]] if min(values.shape[:2]) > 1 else []
    low, high = np.max(blocks or [values], axis=0).min(), np.min(blocks or [values], axis=0).max()
    return Extent(values.dtype.kind == "f", *sorted([float(low), float(high)]))


def range_in_use(extents: Sequence[Extent], least_share: float = 1 / 4) -> Range:
    """The smallest usual range that holds images of one kind. If they use less of it than that, exactly what they use.

    >>> range_in_use([Extent(False, 3, 2900), Extent(False, 0, 3500)])
    (0, 4095)
    >>> range_in_use([Extent(False, 29000, 31000)])
    (29000, 31000)
    """
    low, high = min(each.low for each in extents), max(each.high for each in extents)
    white = next((each for each in (*[1] * extents[0].is_float, *_USUAL_WHITES) if each >= high), None)
    if white is not None and low >= 0 and (high == low or high - low >= least_share * white):
        return 0, white
    return low, high if high > low else low + 1


def misfit(extent: Extent, ranges: PixelRanges) -> str | None:
    """Why the image cannot be on this scale, if it is far outside it. A little is clipped."""
    black, white = ranges.of_kind(extent.is_float) or (extent.low, extent.high)
    if 2 * black - white <= extent.low and extent.high <= 2 * white - black:
        return None
    return f"its values go from {extent.low:g} to {extent.high:g}, and the model's from {black:g} to {white:g}"


def in_8_bits(values: np.ndarray, ranges: PixelRanges, is_inverted: bool = False) -> np.ndarray:
    if reason := misfit(extent := extent_of(values), ranges):
        raise ValueError(reason)
    black, white = ranges.of_kind(extent.is_float) or range_in_use([extent], least_share=1 / 32)
    shares = ((values - np.float32(black)) / np.float32(white - black)).clip(0, 1)
    return np.rint(255 * (1 - shares if is_inverted else shares)).astype(np.uint8)
