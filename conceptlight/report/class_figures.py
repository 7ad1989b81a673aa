"""Figures of where a model fails. `names` are those of the classes, ready to be drawn."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator

from conceptlight.arrays import Array
from conceptlight.report.confusions import commonest_mistakes
from conceptlight.report.findings import Findings, Rate
from conceptlight.report.lettering import fitted
from conceptlight.report.style import BLUE, GREEN, INK, percent

MOST_CLASSES = 30
"""That a figure names."""
NAME_EMS = 16
_MISTAKES = 12


def confusion(findings: Findings, names: Sequence[str]) -> Figure:
    counts = findings.classes.confusion
    shares = counts / np.maximum(findings.classes.counts, 1)[:, None]
    return (_named_matrix if len(names) <= MOST_CLASSES else _large_matrix)(counts, shares, names)


def _named_matrix(counts: Array, shares: Array, names: Sequence[str]) -> Figure:
    side = max(1.6, 0.3 * len(names))
    labels = [fitted(name, NAME_EMS) for name in names]
    room = 0.07 * min(max(map(len, names)), 28)
    figure = Figure((side + room + 1.6, side + room + 0.7), layout="compressed")
    axes = figure.subplots()
    picture = axes.imshow(shares, cmap="Blues", vmin=0, vmax=1, interpolation="none")
    for truth, predicted in np.argwhere(counts):
        count, colour = counts[truth, predicted], "white" if shares[truth, predicted] > 0.55 else INK
        size = 7 if count < 1000 else 5
        axes.text(predicted, truth, f"{count:.0f}", ha="center", va="center", size=size, color=colour, in_layout=False)
    axes.set_xticks(range(len(names)), labels, rotation=90, size=8)
    axes.set_yticks(range(len(names)), labels, size=8)
    axes.set(xlabel="Predicted class", ylabel="True class", title="Test images")
    axes.spines[:].set_visible(True)
    figure.colorbar(picture, format=FuncFormatter(percent), label="Share of the true class", aspect=10 * side)
    return figure


def _large_matrix(counts: Array, shares: Array, names: Sequence[str]) -> Figure:
    mistakes = commonest_mistakes(counts, _MISTAKES)
    below = 0.8 + 0.19 * len(mistakes) if mistakes else 0
    figure = Figure((7, 5.6 + below), layout="constrained")
    parts: Any = figure.subfigures(2, height_ratios=[5.6, below]) if mistakes else [figure]
    axes = parts[0].subplots()
    # A mark for each cell that holds an image: as a picture, single cells would fall between the pixels.
    truth, predicted = np.nonzero(counts)
    look: Any = {"marker": "s", "s": max(340 / len(names), 1.5) ** 2, "lw": 0, "rasterized": len(truth) > 5000}
    marks = axes.scatter(predicted, truth, c=shares[truth, predicted], cmap="viridis_r", vmin=0, vmax=1, **look)
    axes.set(xlim=(-1, len(names)), ylim=(len(names), -1), title=f"All {len(names):,} classes, by number")
    axes.set(xlabel="Predicted class", ylabel="True class")
    axes.spines[:].set_visible(True)
    parts[0].colorbar(marks, format=FuncFormatter(percent), label="Share of the true class", aspect=40)
    if mistakes:
        axes = parts[1].subplots()
        labels = [f"{fitted(names[one], NAME_EMS)} → {fitted(names[other], NAME_EMS)}" for one, other in mistakes]
        bars = axes.barh(range(len(mistakes)), [counts[pair] for pair in mistakes], color=BLUE)
        axes.bar_label(bars, [f"of {counts[one].sum():.0f}" for one, _ in mistakes], padding=3, size=8)
        axes.set_yticks(range(len(mistakes)), labels, size=8)
        axes.set(title="The commonest mistakes", xlabel="Test images", ylim=(len(mistakes) - 0.4, -0.6), xmargin=0.2)
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    return figure


def classes(findings: Findings, names: Sequence[str]) -> Figure:
    """Each class's recall and coverage, the worst recall first."""
    results, is_cut = findings.classes, len(names) > MOST_CLASSES
    shown = np.lexsort((results.coverage.value, results.recall.value))[:MOST_CLASSES]
    heights = [1.3] * is_cut + [0.3 + 0.19 * len(shown)]
    figure = Figure((7, sum(heights) + 1 + 0.6 * is_cut), layout="constrained")
    grid = figure.subplots(len(heights), 2, squeeze=False, height_ratios=heights, sharey="row")
    rates = (("Recall", results.recall, BLUE), (f"Coverage of the {findings.score} sets", results.coverage, GREEN))
    for column, (title, rate, colour) in zip(grid.T, rates, strict=True):
        axes, rows = column[-1], np.arange(len(shown))
        axes.hlines(rows, rate.low[shown], rate.high[shown], color=colour, lw=1)
        axes.plot(rate.value[shown], rows, "o", color=colour)
        axes.set(xlim=(-0.04, 1.04), ylim=(len(shown) - 0.4, -0.6), xticks=[0, 0.25, 0.5, 0.75, 1], xlabel=title)
        axes.xaxis.set_major_formatter(percent)
        axes.grid()
        if is_cut:
            _all_classes(column[0], title, rate, colour)
    grid[-1, 1].axvline(1 - findings.alpha, color=INK, ls="--", lw=0.8)
    labels = [f"{fitted(names[label], NAME_EMS)} ({results.counts[label]:.0f})" for label in shown]
    grid[-1, 0].set_yticks(range(len(shown)), labels, size=8)
    if is_cut:
        grid[0, 1].axhline(1 - findings.alpha, color=INK, ls="--", lw=0.8)
        grid[-1, 0].set_title(f"The {len(shown)} of lowest recall")
    figure.supxlabel("Test images in brackets, and 95% Wilson intervals. The dashed line is the target coverage.")
    return figure


def _all_classes(axes: Axes, title: str, rate: Rate, colour: str) -> None:
    order = np.argsort(rate.value)[: np.count_nonzero(~np.isnan(rate.value))]
    edges = np.arange(len(order) + 1)
    axes.stairs(rate.high[order], edges, baseline=rate.low[order], fill=True, color=colour, alpha=0.25)
    axes.stairs(rate.value[order], edges, baseline=None, color=colour, lw=1.5)
    axes.set(title=title, xlabel=f"All {len(order):,} tested classes, sorted", ylim=(-0.03, 1.03))
    axes.xaxis.set_major_locator(MaxNLocator(4, integer=True))
    axes.yaxis.set_major_formatter(percent)
    axes.grid()
