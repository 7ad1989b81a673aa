"""Heatmaps over the number of features K and of features a class m (MonoQPM, figures 9, 10 and 18 to 20)."""

import math
import textwrap
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import colormaps, rc_context
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.figure import Figure

from conceptlight.io.files import replacing
from conceptlight.report import plots

_PANELS_IN_A_ROW = 3
_CELL_WIDTH, _CELL_HEIGHT = 0.42, 0.34  # inches
_LUMA = (0.299, 0.587, 0.114)
_MOST_TITLE_LINES = 6


@dataclass(frozen=True)
class Heatmap:
    """`values` is keyed by K and m. A cell that is missing or NaN is drawn empty."""

    title: str
    values: Mapping[tuple[int, int], float]

    @property
    def n_features(self) -> list[int]:
        return sorted({k for k, _ in self.values})

    @property
    def n_per_class(self) -> list[int]:
        return sorted({m for _, m in self.values})


def heatmaps(panels: Sequence[Heatmap], quantity: str, decimals: int, neutral: float | None = None) -> Figure:
    """Each panel has a scale of its own. With `neutral` they share one, which is blue under that value and red over."""
    n_columns = min(len(panels), _PANELS_IN_A_ROW)
    n_rows = math.ceil(len(panels) / n_columns)
    width = max(_CELL_WIDTH * max(len(panel.n_features) for panel in panels), 1.7)
    height = max(_CELL_HEIGHT * max(len(panel.n_per_class) for panel in panels), 1.6)
    titles = [_wrapped(panel.title, int(13 * width)) for panel in panels]
    margin = 0.55 + 0.15 * max(len(title.splitlines()) for title in titles)
    n_bars = n_columns if neutral is None else 1
    figure = Figure((n_columns * (width + 0.55) + 0.8 * n_bars, n_rows * (height + margin)), layout="constrained")
    all_axes = [figure.add_subplot(n_rows, n_columns, number + 1) for number in range(len(panels))]
    for axes, panel, title in zip(all_axes, panels, titles, strict=True):
        on_this_scale, beside = ([panel], [axes]) if neutral is None else (panels, all_axes)
        colours = _colours(on_this_scale, decimals, neutral)
        _draw(axes, panel, colours, decimals)
        axes.set_title(title, fontsize=8, parse_math=False)
        if neutral is None or axes is all_axes[-1]:
            bar = figure.colorbar(
                colours, ax=beside, extend=_extension(colours, on_this_scale), aspect=15 * n_rows if neutral else 15
            )
            bar.set_label(quantity, fontsize=8, parse_math=False)
            bar.ax.tick_params(labelsize=8)
            bar.ax.ticklabel_format(useOffset=False)
    return figure


def save(figure: Figure, stem: Path) -> None:
    """As a PNG to look at and a PDF to print."""
    plots.save(figure, stem.with_suffix(".png"))
    # Publishers refuse the Type 3 fonts that matplotlib embeds by default.
    with replacing(stem.with_suffix(".pdf")) as temporary, rc_context({"pdf.fonttype": 42}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # The PNG has told of them.
        figure.savefig(temporary, format="pdf", metadata={"CreationDate": None})


def _finite(panels: Sequence[Heatmap]) -> list[float]:
    return [value for panel in panels for value in panel.values.values() if math.isfinite(value)]


def _colours(panels: Sequence[Heatmap], decimals: int, neutral: float | None) -> ScalarMappable:
    values, last_digit = _finite(panels), 10.0**-decimals
    if neutral is None:
        low, high = min(values, default=0), max(values, default=1)
        padding = max(last_digit - (high - low), 0) / 2  # Cells that read the same do not span the whole scale.
        return ScalarMappable(Normalize(low - padding, high + padding), colormaps["viridis"])
    # One cell that is many times worse would otherwise bleach all the others.
    reach = min(max([last_digit, *(abs(value - neutral) for value in values)]), neutral / 2)
    return ScalarMappable(Normalize(neutral - reach, neutral + reach), colormaps["RdBu_r"])


def _extension(colours: ScalarMappable, panels: Sequence[Heatmap]) -> str:
    """The ends of the colour bar that have values beyond them."""
    shares = np.asarray(colours.norm(np.array(_finite(panels))))
    under, over = bool((shares < -1e-9).any()), bool((shares > 1 + 1e-9).any())
    return ("neither", "min", "max", "both")[under + 2 * over]


def _draw(axes: Axes, panel: Heatmap, colours: ScalarMappable, decimals: int) -> None:
    ks, ms = panel.n_features, panel.n_per_class
    values = np.array([[panel.values.get((k, m), np.nan) for k in ks] for m in ms])
    scale: Any = {"cmap": colours.cmap, "norm": colours.norm}
    axes.pcolormesh(np.ma.masked_invalid(values), **scale, edgecolors="white", linewidth=1)
    for (row, column), value in np.ndenumerate(values):
        is_dark = math.isfinite(value) and np.dot(colours.to_rgba(value)[:3], _LUMA) < 0.5
        text = f"{value:.{decimals}f}" if math.isfinite(value) else "\N{EN DASH}"
        colour = "white" if is_dark else "black"
        axes.text(column + 0.5, row + 0.5, text, color=colour, fontsize=8, ha="center", va="center")
    axes.set_xticks(np.arange(len(ks)) + 0.5, map(str, ks))
    axes.set_yticks(np.arange(len(ms)) + 0.5, map(str, ms))
    axes.set_xlabel("Features, K", fontsize=8)
    axes.set_ylabel("Features a class, m", fontsize=8)
    axes.tick_params(length=0, labelsize=8)
    axes.spines[:].set_visible(False)


def _wrapped(title: str, width: int) -> str:
    lines = (textwrap.fill(line, width, max_lines=_MOST_TITLE_LINES, placeholder="...") for line in title.splitlines())
    return "\n".join(lines)
