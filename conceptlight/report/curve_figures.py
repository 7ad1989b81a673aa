"""Figures that compare models: MonoQPM's figures 1c, 2, 3 and 5, and DOT-CBM's interventions."""

from collections.abc import Sequence
from itertools import cycle

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullFormatter

from conceptlight.arrays import Array
from conceptlight.report.findings import DOTCBMFindings, Findings, QPMFindings
from conceptlight.report.lettering import fitted
from conceptlight.report.names import model_title
from conceptlight.report.style import BLUE, GREEN, GREY, INK, ORANGE, PALETTE, PINK, RED, SKY, colours, percent

_LINES = {
    "dense": (GREY, ":"),
    "probe": (INK, (0, (1, 3))),
    "qpm": (ORANGE, "--"),
    "ward1": (GREEN, "-."),
    "ward2": (PINK, (0, (5, 1, 1, 1, 1, 1))),
    "monoqpm": (BLUE, "-"),
    "dotcbm": (BLUE, "-"),
}
_OTHER_LINES = [(colour, (0, (length, 1))) for length in (2, 8, 4) for colour in (RED, SKY, INK)]
_ORDERS = {"random": "In random order", "uncertain": "Most uncertain first"}
_HATCHES = ("", "////", "....", "xxxx", "----", "\\\\\\\\", "oo")


def set_sizes(findings: Findings) -> Figure | None:
    curves = findings.set_sizes
    if not (scores := list(dict.fromkeys(score for by_score in curves.values() for score in by_score))):
        return None
    figure, panels = _panels(scores)
    others = cycle(_OTHER_LINES)
    for model, by_score in curves.items():
        colour, dashes = _LINES.get(model) or next(others)
        for score, curve in by_score.items():
            label = fitted(model_title(model), 10)
            panels[score].plot(curve.x, curve.y, color=colour, ls=dashes, marker=".", label=label)
    for score, axes in panels.items():
        axes.axvline(1 - findings.alpha, color=INK, lw=0.6, label="Target")
        axes.set(xlabel="Coverage of the test images", ylabel="Mean set size")
        axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
        axes.xaxis.set_major_formatter(percent)
        sizes = np.concatenate([by_score[score].y for by_score in curves.values() if score in by_score])
        # Near full coverage the sets grow so fast that a linear axis would flatten the rest.
        if len(sizes) and sizes.max() > 8 * sizes.min() > 0:
            axes.set_yscale("log")
            _plain_log_ticks(axes, "y")
    return _with_legend(figure)


def ward_sweep(findings: QPMFindings) -> Figure | None:
    if not findings.ward_sweep:
        return None
    figure, panels = _panels(list(findings.ward_sweep))
    for score, axes in panels.items():
        curve = findings.ward_sweep[score]
        whole = float(curve.y[0])
        unit = whole or 1  # A perfect model has no fuzziness to take a share of.
        axes.axhline(whole / unit, color=ORANGE, ls="--", label="QPM")
        axes.plot(curve.x, curve.y / unit, color=GREEN, marker="o", markersize=3, label="Ward baseline")
        x, y = (findings.metrics.get(f"monoqpm/{key}") for key in ("concepts_per_feature", f"{score}_fuzziness"))
        if x is not None and y is not None:
            axes.plot(x, y / unit, color=BLUE, marker="*", markersize=12, ls="", label="MonoQPM")
        axes.set(xlabel="Concepts a feature", ylabel="Fuzziness, as a share of QPM's" if whole else "Fuzziness")
        if whole:
            axes.yaxis.set_major_formatter(percent)
        axes.margins(0.08)
    return _with_legend(figure)


def temperature(findings: QPMFindings) -> Figure | None:
    if not findings.temperatures:
        return None
    figure, panels = _panels(list(findings.temperatures))
    for score, axes in panels.items():
        curve = findings.temperatures[score]
        axes.plot(curve.x, curve.y, color=ORANGE, ls="--", marker="o", markersize=3, label="QPM at that temperature")
        if (split := findings.metrics.get(f"monoqpm/{score}_fuzziness")) is not None:
            axes.axhline(split, color=BLUE, label="MonoQPM")
        axes.set(xlabel="Temperature that divides QPM's logits", ylabel="Fuzziness", xscale="log")
        _plain_log_ticks(axes, "x")
    return _with_legend(figure)


def feature_origin(findings: QPMFindings) -> Figure | None:
    if findings.origins is None:
        return None
    names, origin = _commonest(findings.origins)
    of_origin = np.eye(len(names))[origin]
    owners = {"QPM's features": findings.split.assignment, "MonoQPM's concepts": findings.split.concept_assignment}
    figure = Figure((7, 3.2), layout="constrained")
    for axes, (title, owns) in zip(figure.subplots(1, 2, sharey=True), owners.items(), strict=True):
        counts = owns[:, owns.any(axis=0)].T @ of_origin
        shares = counts / counts.sum(axis=1, keepdims=True)
        tops = shares[np.lexsort(-shares.T[::-1])].cumsum(axis=1)
        edges, bottom = np.arange(len(tops) + 1), np.zeros(len(tops))
        for name, top, colour, hatch in zip(names, tops.T, colours(len(names)), _HATCHES, strict=False):
            look = {"facecolor": colour, "edgecolor": "white", "hatch": hatch, "lw": 0}
            axes.stairs(top, edges, baseline=bottom, fill=True, label=fitted(name, 9), **look)
            bottom = top
        mixed = np.count_nonzero(np.count_nonzero(counts, axis=1) > 1)
        axes.set(title=f"{title}:\n{mixed} of {len(tops)} mix origins", xlim=(0, len(tops)), ylim=(0, 1))
        axes.set_xlabel(f"{title.split()[1].capitalize()}, sorted by their shares")
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
        axes.yaxis.set_major_formatter(percent)
    figure.axes[0].set_ylabel("Share of its classes")
    return _with_legend(figure)


def interventions(findings: DOTCBMFindings) -> Figure | None:
    if not findings.interventions:
        return None
    figure = Figure((5, 3.2), layout="constrained")
    axes = figure.subplots()
    for (order, curve), colour, marker in zip(findings.interventions.items(), cycle(PALETTE), cycle("os^")):
        axes.plot(curve.x, curve.y, color=colour, marker=marker, label=_ORDERS.get(order, order))
    axes.set(xlabel="Concepts corrected in each image", ylabel="Test accuracy")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.yaxis.set_major_formatter(percent)
    low, high = axes.get_ylim()
    axes.set_yticks([tick for tick in axes.get_yticks() if low <= tick <= min(high, 1 + 1e-9)])
    axes.grid()
    return _with_legend(figure)


def _commonest(origins: Array) -> tuple[list[str], Array]:
    """As many names as there are colours, and each class's index among them. The rarest origins share the last."""
    names, index, counts = np.unique(origins, return_inverse=True, return_counts=True)
    if len(names) <= len(PALETTE):
        return [str(name) for name in names], index
    order, last = np.argsort(-counts, kind="stable"), len(PALETTE) - 1
    return [*map(str, names[order[:last]]), f"{len(names) - last} others"], np.minimum(order.argsort()[index], last)


def _panels(scores: Sequence[str]) -> tuple[Figure, dict[str, Axes]]:
    figure = Figure((7, 3.2), layout="constrained")
    panels = dict(zip(scores, figure.subplots(1, len(scores), squeeze=False)[0], strict=True))
    for score, axes in panels.items():
        axes.set_title(score.upper())
        axes.grid()
    return figure, panels


def _plain_log_ticks(axes: Axes, which: str) -> None:
    axis = axes.xaxis if which == "x" else axes.yaxis
    low, high = axis.get_view_interval()
    axis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < (300 if which == "x" else 3000) * low else (1,)))
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    axis.set_minor_formatter(NullFormatter())
    axis.set_ticks([], minor=True)


def _with_legend(figure: Figure) -> Figure:
    # Asked for them, matplotlib would drop the labels that start with an underscore, as a name may.
    artists = [*figure.axes[0].lines, *figure.axes[0].patches]
    columns = len(artists) if len(artists) <= 4 else min(-(-len(artists) // 2), 4)
    figure.legend(artists, [str(each.get_label()) for each in artists], loc="outside lower center", ncols=columns)
    return figure
