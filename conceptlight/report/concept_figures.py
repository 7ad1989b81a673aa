"""The frames of two figures that a method fills: which concepts make up each class, and what separates two classes."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from conceptlight.report.class_figures import NAME_EMS
from conceptlight.report.findings import Findings
from conceptlight.report.lettering import fitted
from conceptlight.report.style import BLUE, ORANGE
from conceptlight.report.words import counted

MOST_COLUMNS = 50
SIDES = ((BLUE, "o"), (ORANGE, "s"))
_CELL = 0.2  # Inches.


def class_matrix(
    names: Sequence[str], shown: Sequence[int], columns: Sequence[str], extra: tuple[float, float]
) -> tuple[Figure, Axes]:
    size = max(_CELL * len(columns) + extra[0], 6), _CELL * len(shown) + extra[1]
    figure = Figure(size, layout="constrained")
    axes = figure.subplots()
    axes.set_xticks(range(len(columns)), columns, size=7, rotation=90 * (max(map(len, columns)) > 2))
    axes.set_yticks(range(len(shown)), [fitted(names[label], NAME_EMS) for label in shown], size=8)
    axes.vlines(np.arange(len(columns) + 1) - 0.5, -0.5, len(shown) - 0.5, color="0.88", lw=0.6, clip_on=False)
    axes.hlines(np.arange(len(shown) + 1) - 0.5, -0.5, len(columns) - 0.5, color="0.88", lw=0.6, clip_on=False)
    axes.spines[:].set_visible(False)
    axes.tick_params(length=0)
    axes.set_title(title_of_some("Classes", len(shown), len(names), "most confused"))
    return figure, axes


def pair_figure(
    findings: Findings, names: Sequence[str], pair: tuple[int, int], rows: int, row_height: float
) -> tuple[Figure, Axes]:
    figure = Figure((7, 1.7 + row_height * rows), layout="constrained")
    axes = figure.subplots()
    mistakes = int(findings.classes.confusion[pair] + findings.classes.confusion[pair[::-1]])
    title = f"The most confused pair: {counted(mistakes, 'test image')} taken for the other class"
    figure.suptitle(title if mistakes else "No test image was misclassified. These two classes are most alike", size=10)
    labels = [fitted(names[label], 20) for label in pair]
    keys = [Line2D([], [], color=colour, marker=marker, markersize=6) for colour, marker in SIDES]
    figure.legend(keys, labels, loc="outside lower center", ncols=2)
    axes.set_ylim(rows - 0.4, -0.6)
    axes.grid()
    axes.set_axisbelow(True)
    return figure, axes


def title_of_some(title: str, shown: int, total: int, which: str) -> str:
    return title if shown == total else f"{title}: the {shown} {which} of {total:,}"
