"""Set size against coverage (MonoQPM, figure 1c), and the layout of all figures of curves."""

from collections.abc import Sequence
from itertools import cycle

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullFormatter

from conceptlight.methods import model_title
from conceptlight.report.findings import Findings
from conceptlight.report.lettering import fitted
from conceptlight.report.style import GREY, INK, RED, SKY, percent

_BLACK_BOX_LINES = {"dense": (GREY, ":"), "probe": (INK, (0, (1, 3)))}
_OTHER_LINES = [(colour, (0, (length, 1))) for length in (2, 8, 4) for colour in (RED, SKY, INK)]


def set_sizes(findings: Findings) -> Figure | None:
    curves = findings.set_sizes
    if not (scores := list(dict.fromkeys(score for by_score in curves.values() for score in by_score))):
        return None
    figure, panels = score_panels(scores)
    lines, others = {**_BLACK_BOX_LINES, **findings.lines}, cycle(_OTHER_LINES)
    for model, by_score in curves.items():
        colour, dashes = lines.get(model) or next(others)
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
            plain_log_ticks(axes, "y")
    return with_legend(figure)


def score_panels(scores: Sequence[str]) -> tuple[Figure, dict[str, Axes]]:
    figure = Figure((7, 3.2), layout="constrained")
    panels = dict(zip(scores, figure.subplots(1, len(scores), squeeze=False)[0], strict=True))
    for score, axes in panels.items():
        axes.set_title(score.upper())
        axes.grid()
    return figure, panels


def plain_log_ticks(axes: Axes, which: str) -> None:
    axis = axes.xaxis if which == "x" else axes.yaxis
    low, high = axis.get_view_interval()
    axis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < (300 if which == "x" else 3000) * low else (1,)))
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    axis.set_minor_formatter(NullFormatter())
    axis.set_ticks([], minor=True)


def with_legend(figure: Figure) -> Figure:
    # Asked for them, matplotlib would drop the labels that start with an underscore, as a name may.
    artists = [*figure.axes[0].lines, *figure.axes[0].patches]
    columns = len(artists) if len(artists) <= 4 else min(-(-len(artists) // 2), 4)
    figure.legend(artists, [str(each.get_label()) for each in artists], loc="outside lower center", ncols=columns)
    return figure
