"""Figures of what splitting does: MonoQPM's figures 2, 3 and 5."""

from collections.abc import Mapping

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from conceptlight.arrays import Array
from conceptlight.qpm.concepts import ConceptSplit
from conceptlight.report.curve_figures import plain_log_ticks, score_panels, with_legend
from conceptlight.report.findings import ByScore
from conceptlight.report.lettering import fitted
from conceptlight.report.style import BLUE, GREEN, ORANGE, PALETTE, PINK, colours, percent

LINES = {
    "qpm": (ORANGE, "--"),
    "ward1": (GREEN, "-."),
    "ward2": (PINK, (0, (5, 1, 1, 1, 1, 1))),
    "monoqpm": (BLUE, "-"),
}
_HATCHES = ("", "////", "....", "xxxx", "----", "\\\\\\\\", "oo")


def ward_sweep(curves: ByScore, metrics: Mapping[str, float]) -> Figure | None:
    if not curves:
        return None
    figure, panels = score_panels(list(curves))
    for score, axes in panels.items():
        curve = curves[score]
        whole = float(curve.y[0])
        unit = whole or 1  # A perfect model has no fuzziness to take a share of.
        axes.axhline(whole / unit, color=ORANGE, ls="--", label="QPM")
        axes.plot(curve.x, curve.y / unit, color=GREEN, marker="o", markersize=3, label="Ward baseline")
        x, y = (metrics.get(f"monoqpm/{key}") for key in ("concepts_per_feature", f"{score}_fuzziness"))
        if x is not None and y is not None:
            axes.plot(x, y / unit, color=BLUE, marker="*", markersize=12, ls="", label="MonoQPM")
        axes.set(xlabel="Concepts a feature", ylabel="Fuzziness, as a share of QPM's" if whole else "Fuzziness")
        if whole:
            axes.yaxis.set_major_formatter(percent)
        axes.margins(0.08)
    return with_legend(figure)


def temperature(curves: ByScore, metrics: Mapping[str, float]) -> Figure | None:
    if not curves:
        return None
    figure, panels = score_panels(list(curves))
    for score, axes in panels.items():
        curve = curves[score]
        axes.plot(curve.x, curve.y, color=ORANGE, ls="--", marker="o", markersize=3, label="QPM at that temperature")
        if (split := metrics.get(f"monoqpm/{score}_fuzziness")) is not None:
            axes.axhline(split, color=BLUE, label="MonoQPM")
        axes.set(xlabel="Temperature that divides QPM's logits", ylabel="Fuzziness", xscale="log")
        plain_log_ticks(axes, "x")
    return with_legend(figure)


def feature_origin(split: ConceptSplit, origins: Array | None) -> Figure | None:
    if origins is None:
        return None
    names, origin = _commonest(origins)
    of_origin = np.eye(len(names))[origin]
    owners = {"QPM's features": split.assignment, "MonoQPM's concepts": split.concept_assignment}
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
    return with_legend(figure)


def _commonest(origins: Array) -> tuple[list[str], Array]:
    """As many names as there are colours, and each class's index among them. The rarest origins share the last."""
    names, index, counts = np.unique(origins, return_inverse=True, return_counts=True)
    if len(names) <= len(PALETTE):
        return [str(name) for name in names], index
    order, last = np.argsort(-counts, kind="stable"), len(PALETTE) - 1
    return [*map(str, names[order[:last]]), f"{len(names) - last} others"], np.minimum(order.argsort()[index], last)
