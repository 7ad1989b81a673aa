"""A page of many small images with text. It is addressed in pixels from its top left corner.

So no name, however long, moves anything. The images are pasted onto one canvas under the figure, which is many times
quicker than a layout engine and an axes for each.
"""

from collections.abc import Sequence
from typing import Any, BinaryIO

import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from PIL import Image, ImageDraw

from conceptlight.report import lettering
from conceptlight.report.style import FEATURE_DPI, INK

SOFT = "#586274"
SMALL = 7.5
"""In points, as all sizes of text."""
TILE, GAP = 128, 4
CAPTION = 18

_BOLD = 1.14  # How much wider bold letters are.


class Sheet:
    """Must be made and saved inside `styled`."""

    def __init__(self, width: int, height: int) -> None:
        self.width, self.height = width, height
        self.figure = Figure((width / FEATURE_DPI, height / FEATURE_DPI), FEATURE_DPI, facecolor="none")
        self.canvas = Image.new("RGB", (width, height), "white")
        self.pen = ImageDraw.Draw(self.canvas)

    def text(
        self, x: float, baseline: float, text: str, size: float = 9, room: float | None = None, **look: Any
    ) -> float:
        """On one line, cut to `room` pixels, by default to the sheet's edge. Returns about where it ends."""
        em = em_of(size, look.get("weight") == "bold")
        text = lettering.fitted(text, (self.width - x - 8 if room is None else room) / em)
        self.figure.text(x / self.width, 1 - baseline / self.height, text, size=size, **{"color": INK, **look})
        return x + em * lettering.ems_of(text)

    def paste(self, picture: Image.Image, x: int, y: int, side: int = TILE) -> None:
        """In the middle of a square."""
        self.canvas.paste(picture, (x + (side - picture.width) // 2, y + (side - picture.height) // 2))

    def tiles(self, x: int, y: int, tiles: Sequence[tuple[Image.Image, str]]) -> None:
        """A row of images, each with its caption under it."""
        for place, (picture, caption) in enumerate(tiles):
            self.paste(picture, left := x + place * (TILE + GAP), y)
            self.text(left, y + TILE + 13, caption, SMALL - 0.5, TILE, color=SOFT)

    def axes(self, x: float, y: float, width: float, height: float) -> Axes:
        place = x / self.width, 1 - (y + height) / self.height, width / self.width, height / self.height
        axes = self.figure.add_axes(place)
        axes.tick_params(labelsize=SMALL)
        # Placed by hand, a label does not measure the ticks.
        axes.xaxis.set_label_coords(0.5, -26 / height)
        axes.yaxis.set_label_coords(-50 / width, 0.5)
        return axes

    def picture(self) -> Image.Image:
        (drawn := FigureCanvasAgg(self.figure)).draw()
        lettered, picture = Image.fromarray(np.asarray(drawn.buffer_rgba())), self.canvas.copy()
        picture.paste(lettered, mask=lettered)
        return picture

    def save(self, file: BinaryIO, kind: str) -> None:
        """As "png" or "jpg", or as "pdf" or "svg", in which the text stays text."""
        if kind in ("png", "jpg"):
            self.picture().save(file, "png" if kind == "png" else "jpeg", compress_level=3, quality=90)
        else:
            self.as_figure().savefig(file, format=kind)

    def as_figure(self) -> Figure:
        """With the canvas in it. This ends the sheet."""
        axes = self.figure.add_axes((0, 0, 1, 1), zorder=-1)
        axes.imshow(self.canvas, interpolation="none", aspect="auto")
        axes.set_axis_off()
        return self.figure


def em_of(size: float, is_bold: bool = False) -> float:
    """The pixels of one of `lettering`'s ems."""
    return size * FEATURE_DPI / 72 * (_BOLD if is_bold else 1)
