"""A page of many small images with text. It is addressed in pixels from its top left corner.

So no name, however long, moves anything. Images and texts are pasted onto one canvas, which is many times quicker than
a layout engine and an axes for each.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from matplotlib import rcParams
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg, RendererAgg
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from PIL import Image, ImageDraw

from conceptlight.report import lettering
from conceptlight.report.style import FEATURE_DPI, INK

SOFT = "#586274"
SMALL = 7.5
"""In points, as all sizes of text."""
TILE, GAP = 128, 4
CAPTION = 18

_BOLD = 1.14  # How much wider bold letters are.


class _Text(NamedTuple):
    x: float
    baseline: float
    text: str
    size: float
    weight: Any
    color: str
    ha: str


class Sheet:
    """Must be made and saved inside `styled`."""

    def __init__(self, width: int, height: int) -> None:
        self.width, self.height, self._texts = width, height, list[_Text]()
        self._figure = Figure((width / FEATURE_DPI, height / FEATURE_DPI), FEATURE_DPI, facecolor="none")
        self.canvas = Image.new("RGB", (width, height), "white")
        self.pen = ImageDraw.Draw(self.canvas)

    def text(
        self,
        x: float,
        baseline: float,
        text: str,
        size: float = 9,
        room: float | None = None,
        *,
        weight: str = "normal",
        color: str = INK,
        ha: str = "left",
    ) -> float:
        """On one line, cut to `room` pixels, by default to the sheet's edge. Returns where it ends."""
        em = em_of(size, weight == "bold")
        if text := lettering.fitted(text, (self.width - x - 8 if room is None else room) / em):
            self._texts.append(_Text(x, baseline, text, size, weight, color, ha))
        return x + _lettered(text, size, weight, tuple(rcParams["font.family"]))[0].width

    def paste(self, picture: Image.Image, x: int, y: int, side: int = TILE) -> None:
        """In the middle of a square."""
        self.canvas.paste(picture, (x + (side - picture.width) // 2, y + (side - picture.height) // 2))

    def tiles(self, x: int, y: int, tiles: Sequence[tuple[Image.Image, str]]) -> None:
        """A row of images, each with its caption under it."""
        for place, (picture, caption) in enumerate(tiles):
            self.paste(picture, left := x + place * (TILE + GAP), y)
            self.text(left, y + TILE + 13, caption, SMALL - 0.5, TILE - 8, color=SOFT)

    def axes(self, x: float, y: float, width: float, height: float) -> Axes:
        place = x / self.width, 1 - (y + height) / self.height, width / self.width, height / self.height
        axes = self._figure.add_axes(place)
        axes.tick_params(labelsize=SMALL)
        # Placed by hand, a label does not measure the ticks.
        axes.xaxis.set_label_coords(0.5, -26 / height)
        axes.yaxis.set_label_coords(-50 / width, 0.5)
        return axes

    def picture(self) -> Image.Image:
        picture = self.canvas.copy()
        if self._figure.axes:
            (drawn := FigureCanvasAgg(self._figure)).draw()
            picture.paste(plots := Image.fromarray(np.asarray(drawn.buffer_rgba())), mask=plots)
        for x, baseline, text, size, weight, color, ha in self._texts:
            mask, ascent = _lettered(text, size, weight, tuple(rcParams["font.family"]))
            left = x - mask.width * {"left": 0, "center": 0.5, "right": 1}[ha]
            picture.paste(color, (round(left), round(baseline) - ascent), mask)
        return picture

    def save(self, file: BinaryIO, kind: str) -> None:
        """As "png" or "jpg", or as "pdf" or "svg", in which the text stays text."""
        if kind in ("png", "jpg"):
            self.picture().save(file, "png" if kind == "png" else "jpeg", compress_level=3, quality=90)
        else:
            self.as_figure().savefig(file, format=kind)

    def as_figure(self) -> Figure:
        """With the canvas in it. This ends the sheet."""
        axes = self._figure.add_axes((0, 0, 1, 1), zorder=-1)
        axes.imshow(self.canvas, interpolation="none", aspect="auto")
        axes.set_axis_off()
        for x, baseline, text, size, weight, color, ha in self._texts:
            self._figure.text(
                x / self.width, 1 - baseline / self.height, text, size=size, weight=weight, color=color, ha=ha
            )
        return self._figure


@lru_cache(maxsize=2048)
def _lettered(text: str, size: float, weight: Any, families: tuple[str, ...]) -> tuple[Image.Image, int]:
    """A line as a mask, and its pixels above the baseline. matplotlib finds fonts for any script, but draws slowly."""
    em = em_of(size, is_bold=True)
    width, ascent = round(em * (1.2 * lettering.ems_of(text) + 2)), round(1.3 * em)
    renderer, font = (
        RendererAgg(width, round(1.8 * em), FEATURE_DPI),
        FontProperties(family=[*families], size=size, weight=weight),
    )
    renderer.draw_text(renderer.new_gc(), 0, ascent, text, font, 0)
    mask = Image.fromarray(np.asarray(renderer.buffer_rgba())[:, :, 3].copy())
    return mask.crop((0, 0, (mask.getbbox() or (0, 0, 1))[2], mask.height)), ascent


def em_of(size: float, is_bold: bool = False) -> float:
    """The pixels of one of `lettering`'s ems."""
    return size * FEATURE_DPI / 72 * (_BOLD if is_bold else 1)
