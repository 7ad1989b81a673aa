"""Drawing creatures from coloured parts. The two families share no part, shape or colour."""

from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageDraw

from conceptlight.arrays import Array
from conceptlight.parts.marks import Part

SIDE = 96
"""Of a drawing, in pixels."""


def _oval(x: float, y: float, half_width: float, half_height: float) -> Array:
    angles = np.linspace(0, 2 * np.pi, 24, endpoint=False)
    return np.stack([x + half_width * np.cos(angles), y + half_height * np.sin(angles)], axis=1)


def _block(left: float, top: float, right: float, bottom: float) -> Array:
    return np.array([(left, top), (right, top), (right, bottom), (left, bottom)])


OUTLINES: dict[str, dict[str, list[Array]]] = {
    "bird": {
        "tail": [np.array([(0.30, 0.58), (0.00, 0.26), (0.00, 0.82)])],
        "body": [_oval(0.50, 0.64, 0.30, 0.21)],
        "head": [_oval(0.77, 0.36, 0.15, 0.15), np.array([(0.89, 0.30), (1.00, 0.38), (0.89, 0.43)])],
        "wing": [np.array([(0.33, 0.56), (0.60, 0.56), (0.50, 0.25), (0.24, 0.08)])],
    },
    "robot": {
        "legs": [_block(0.29, 0.68, 0.45, 1.00), _block(0.55, 0.68, 0.71, 1.00)],
        "arms": [_block(0.08, 0.32, 0.23, 0.68), _block(0.77, 0.32, 0.92, 0.68)],
        "chest": [_block(0.28, 0.30, 0.72, 0.65)],
        "helmet": [_block(0.32, 0.00, 0.68, 0.26)],
    },
}
"""Each family's parts in drawing order, as polygons in the unit square."""

PALETTES = {
    "bird": ("crimson", "gold", "limegreen", "pink", "darkorange", "saddlebrown", "olive", "wheat"),
    "robot": ("royalblue", "white", "cyan", "magenta", "teal", "darkviolet", "silver", "lightskyblue"),
}

_PAIRS = ("legs", "arms")
_CLUTTER = 5
_NOISE = 12


@dataclass(frozen=True, slots=True)
class Creature:
    """One drawing, and its own annotation. `colours` follows the parts, and `seed` decides pose, clutter and noise."""

    family: str
    colours: tuple[str, ...]
    seed: tuple[int, ...]

    def identity(self) -> str:
        return repr(self)

    def parts(self) -> list[Part]:
        return [
            Part(name, tuple(np.concatenate([points.min(axis=0), points.max(axis=0)]) / SIDE))
            for name, polygons in self._posed(np.random.default_rng(self.seed)).items()
            for points in (polygons if name in _PAIRS else [np.concatenate(polygons)])
        ]

    def mask(self) -> Image.Image:
        mask = Image.new("L", (SIDE, SIDE))
        for polygons in self._posed(np.random.default_rng(self.seed)).values():
            for polygon in polygons:
                ImageDraw.Draw(mask).polygon(polygon.ravel().tolist(), fill=255, outline=255)
        return mask

    def open(self) -> Image.Image:
        rng = np.random.default_rng(self.seed)
        parts = self._posed(rng)
        image = Image.new("RGB", (SIDE, SIDE), _grey(rng))
        canvas = ImageDraw.Draw(image)
        for _ in range(_CLUTTER):
            canvas.line(rng.uniform(0, SIDE, 4).tolist(), fill=_grey(rng), width=int(rng.integers(2, 9)))
        for polygons, colour in zip(parts.values(), self.colours, strict=True):
            for polygon in polygons:
                canvas.polygon(polygon.ravel().tolist(), fill=colour, outline="black")
        pixels = np.asarray(image) * rng.uniform(0.8, 1.0) + rng.integers(-_NOISE, _NOISE + 1, (SIDE, SIDE, 3))
        return Image.fromarray(pixels.clip(0, 255).astype(np.uint8))

    def _posed(self, rng: np.random.Generator) -> dict[str, list[Array]]:
        size = SIDE * rng.uniform(0.65, 0.95)
        centre = size / 2 + rng.uniform(0, SIDE - size, 2)
        scale = size * np.array([rng.choice([-1, 1]), 1])
        return {
            part: [centre + (p - 0.5) * scale for p in polygons] for part, polygons in OUTLINES[self.family].items()
        }


def _grey(rng: np.random.Generator) -> tuple[int, ...]:
    return (int(rng.integers(30, 90)),) * 3
