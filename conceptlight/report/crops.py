"""From an image and a map [rows, columns] over all of it to pictures of where a concept is read, and of what is there.

A map gives only the place. How strongly a concept shows is its presence, from 0 to 1, which is one scale for all.
"""

from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw
from scipy import ndimage

from conceptlight.arrays import Array
from conceptlight.report.typical import PRESENT

GLOW = (255, 224, 0)

_EDGE = 0.45  # Of the peak: where a map's place ends.
_FINE = 48  # The side on which a place is looked for.
_SIDES = 0.3, 0.62  # The least and the greatest side of a crop, as shares of the image's shorter one.
_LEAST_PIXELS = 20


def fitted_into(image: Image.Image, side: int) -> Image.Image:
    """Enlarged or shrunk until its longer side is `side`."""
    scale = side / max(image.size)
    size = max(round(scale * image.width), 1), max(round(scale * image.height), 1)
    return image.resize(size, Image.Resampling.BICUBIC)


def window(heatmap: Array, size: tuple[int, int]) -> tuple[float, float, float, float]:
    """The square, in the pixels of an image of this `size`, around the place that holds most of the map."""
    shape, shorter = _enlarged(_shape(heatmap), (_FINE, _FINE)), min(size)
    places, count = ndimage.label(shape >= _EDGE)
    centre, side = np.array(size) / 2, float(shorter)
    if count:
        is_in = places == 1 + np.bincount(places.ravel(), np.square(shape).ravel())[1:].argmax()
        points = (np.argwhere(is_in)[:, ::-1] + 0.5) / _FINE * size
        centre = np.average(points, axis=0, weights=shape[is_in])
        side = np.clip(1.25 * np.ptp(points, axis=0).max(), _SIDES[0] * shorter, _SIDES[1] * shorter)
        side = min(max(side, _LEAST_PIXELS), shorter)
    left, top = np.clip(centre - side / 2, 0, np.array(size) - side).tolist()
    return left, top, min(left + side, size[0]), min(top + side, size[1])


def crop(image: Image.Image, heatmap: Array, side: int) -> Image.Image:
    """The `window`, enlarged, with a thin line around the place. Any tint would change what a concept seems to be."""
    box = window(heatmap, image.size)
    picture = image.resize((side, side), Image.Resampling.BICUBIC, box)
    own = _enlarged(_shape(heatmap), (side, side), np.array(box) / np.tile(image.size, 2))
    return _outlined(picture, own, 0.6 * _EDGE, (255, 255, 255), strength=0.45)


def heated(image: Image.Image, heatmap: Array, presence: float) -> Image.Image:
    """The image in its own colours, under a glow as strong as the `presence`. Only a present concept is outlined."""
    shape = _enlarged(_shape(heatmap), image.size)
    picture = _laid(image, GLOW, 0.45 * presence * shape)
    return _outlined(picture, shape, _EDGE, GLOW) if presence >= PRESENT else picture


def framed(picture: Image.Image, heatmap: Array) -> Image.Image:
    """With the corners of the `window` marked, which says where a crop is from and claims nothing about it."""
    marked, (left, top, right, bottom) = picture.copy(), window(heatmap, picture.size)
    canvas, reach = ImageDraw.Draw(marked), (right - left) / 5
    for colour, width in (("black", 3), ("white", 1)):
        for x, across in ((left + 1, reach), (right - 2, -reach)):
            for y, down in ((top + 1, reach), (bottom - 2, -reach)):
                canvas.line([(x + across, y), (x, y), (x, y + down)], colour, width)
    return marked


def with_windows(image: Image.Image, heatmaps: Array, colours: Sequence[str]) -> Image.Image:
    """Each map's `window`, framed in its colour."""
    canvas = ImageDraw.Draw(marked := image.copy())
    for heatmap, colour in zip(heatmaps, colours, strict=True):
        left, top, right, bottom = window(heatmap, image.size)
        canvas.rectangle((left, top, max(right - 1, left), max(bottom - 1, top)), outline=colour, width=2)
    return marked


def parted(image: Image.Image, gates: Array, colours: Sequence[str]) -> Image.Image:
    """Each pixel tinted by the part whose gate is highest there. `gates` [G, rows, columns] run from 0 to 1."""
    fine = np.stack([_enlarged(gate.astype(np.float32), image.size) for gate in gates])
    for place, colour in enumerate(colours):
        image = _laid(image, colour, 0.6 * (fine.argmax(axis=0) == place) * np.clip(4 * fine[place] - 1, 0, 1))
    return image


def side_by_side(pictures: Sequence[Image.Image], side: int, gap: int = 4) -> Image.Image:
    """Each in the middle of its own square."""
    strip = Image.new("RGB", (len(pictures) * (side + gap) - gap, side), "white")
    for place, picture in enumerate(pictures):
        strip.paste(picture, (place * (side + gap) + (side - picture.width) // 2, (side - picture.height) // 2))
    return strip


def _shape(heatmap: Array) -> Array:
    """A little smoothed, from 0 to 1. A flat map is 0."""
    smooth = ndimage.gaussian_filter(np.asarray(heatmap, np.float32), min(heatmap.shape) / 24, mode="nearest")
    reach = np.ptp(smooth)
    return (smooth - smooth.min()) / reach if reach > 1e-5 * np.abs(smooth).max() else np.zeros_like(smooth)


def _enlarged(shape: Array, size: tuple[int, int], shares: Array | None = None) -> Array:
    """All of it, or the box whose sides lie at these `shares` of the map's."""
    sides = np.tile(shape.shape[::-1], 2)
    box = None if shares is None else tuple(np.minimum(shares * sides, sides).tolist())
    return np.asarray(Image.fromarray(shape).resize(size, Image.Resampling.BICUBIC, box)).clip(0, 1)


def _laid(picture: Image.Image, colour: str | tuple[int, ...], opacity: Array) -> Image.Image:
    mask = Image.fromarray((255 * opacity).astype(np.uint8))
    return Image.composite(Image.new("RGB", picture.size, colour), picture, mask)


def _outlined(
    picture: Image.Image, field: Array, level: float, colour: tuple[int, ...], strength: float = 1
) -> Image.Image:
    """With a line where `field` crosses `level`. Its dark rim keeps it visible on the same colour."""
    if min(field.shape) < 2 or field.max() < level:
        return picture
    pixels_away = np.abs(field - level) / np.maximum(np.hypot(*np.gradient(field)), 1e-4)
    rimmed = _laid(picture, "black", 0.55 * strength * np.clip(1.4 + 0.8 * strength - pixels_away, 0, 1))
    return _laid(rimmed, colour, np.clip(0.7 + 0.6 * strength - pixels_away, 0, 1))
