"""Figures. They never touch pyplot, so they need no display, and names are drawn as they are, not as TeX."""

import logging
import textwrap
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from PIL import Image, ImageDraw

from conceptlight.arrays import Array
from conceptlight.io.files import replacing
from conceptlight.io.images import Box
from conceptlight.parts.marks import Part
from conceptlight.report import crops

log = logging.getLogger("conceptlight")

_SIDE = 224


@dataclass(frozen=True)
class Panel:
    title: str
    picture: Image.Image | str
    """Or some lines of text in its place."""


def thumbnail(image: Image.Image) -> Image.Image:
    return crops.fitted_into(image, _SIDE)


def overlay(
    image: Image.Image, heatmap: Array, presence: float, box: Box | None = None, parts: Sequence[Part] = ()
) -> Image.Image:
    """`crops.heated`, with the heatmap's box in white and `parts` in cyan."""
    picture = crops.heated(image, heatmap, presence)
    canvas, size = ImageDraw.Draw(picture), np.array(image.size) - 1
    if box is not None:
        canvas.rectangle((np.tile(size, 2) * box).tolist(), outline="white", width=2)
    for part in parts:
        if part.point:
            x, y = size * part.point
            canvas.ellipse((x - 5, y - 5, x + 5, y + 5), outline="cyan", width=3)
        else:
            canvas.rectangle((np.tile(size, 2) * part.box).tolist(), outline="cyan", width=1)
    return picture


def panel_grid(rows: Sequence[Sequence[Panel]], caption: str) -> Figure:
    n_columns = max(map(len, rows))
    figure = Figure(figsize=(max(1.9 * n_columns, 7), 2.5 * len(rows) + 0.6), layout="constrained")
    for axes_row, panels in zip(figure.subplots(len(rows), n_columns, squeeze=False), rows, strict=True):
        for axes in axes_row:
            axes.set_axis_off()
        for axes, panel in zip(axes_row, panels, strict=False):
            if isinstance(panel.picture, str):
                axes.text(0.5, 0.9, _wrapped(panel.picture), fontsize=8, parse_math=False, ha="center", va="top")
                axes.set_box_aspect(1)
            else:
                axes.imshow(panel.picture)
            axes.set_title(_wrapped(panel.title), fontsize=8, parse_math=False)
    figure.supxlabel(textwrap.fill(caption, int(14 * figure.get_figwidth())), fontsize=9)
    return figure


def _wrapped(text: str) -> str:
    return "\n".join(textwrap.fill(line, 28, max_lines=2, placeholder="...") for line in text.splitlines())


def save(figure: Figure, path: Path) -> None:
    with replacing(path) as temporary, warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        figure.savefig(temporary, format="png", dpi=120)
    if any("Glyph" in str(each.message) for each in caught):  # There is one for each letter that the font lacks.
        log.warning("%s shows boxes for letters that matplotlib's font lacks. Set font.family in matplotlibrc.", path)
