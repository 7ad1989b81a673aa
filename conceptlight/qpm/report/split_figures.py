"""How one feature was split: its projection, the fitted normals, and the two choices behind them (appendix A)."""

from collections.abc import Sequence
from itertools import chain, zip_longest

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.ticker import MaxNLocator
from PIL import Image

from conceptlight.arrays import Array
from conceptlight.qpm.concept_tags import letter
from conceptlight.qpm.concepts import ConceptSplit, FeatureDetail
from conceptlight.qpm.report.gallery_figures import MARGIN, WIDTH
from conceptlight.report.sheet import SMALL, Sheet
from conceptlight.report.style import GREY, INK, RED, colours
from conceptlight.report.words import counted

_PLOT_LEFT, _PLOT_WIDTH, _DENSITY_HEIGHT, _ROW_HEIGHT = 200, 600, 130, 17
_SIDE_LEFT, _SIDE_WIDTH = 880, 220
_MOST_CLASSES = 16
_MOST_DOTS = 100  # Of a class.


def outcome(split: ConceptSplit, feature: int) -> str:
    """What became of the feature, as a sentence."""
    owns = _owners(split, feature)
    classes = counted(int(np.count_nonzero(owns.any(axis=1))), "class")
    if feature in split.left_whole:
        return f"{classes}. Left whole, because {split.left_whole[feature]}."
    if (detail := split.details.get(feature)) and len(detail.concepts) > owns.shape[1]:
        found, left = len(detail.concepts), counted(owns.shape[1], "concept")
        return f"{classes}. Its {found} clusters are joined into {left}, because the model confuses their classes."
    if owns.shape[1] == 1:
        return f"{classes}. Left whole, because its images show only one concept."
    distinct = np.unique(owns, axis=1).shape[1]
    alike = f", which act as {distinct} because some have the same classes" * (distinct < owns.shape[1])
    return f"{classes}. Split into {owns.shape[1]} concepts{alike}."


def split_picture(split: ConceptSplit, labels: Array, feature: int, names: Sequence[str]) -> Image.Image | None:
    """None for a feature that was not examined. `labels` are those of the training images."""
    if not (detail := split.details.get(feature)):
        return None
    owns = _owners(split, feature)
    shown, total = _some_classes(owns), np.count_nonzero(owns.any(axis=1))
    top, rows_height = 30, max(_ROW_HEIGHT * len(shown), 170)
    sheet = Sheet(WIDTH, top + _DENSITY_HEIGHT + rows_height + 56)
    density = sheet.axes(_PLOT_LEFT, top, _PLOT_WIDTH, _DENSITY_HEIGHT)
    by_class = sheet.axes(_PLOT_LEFT, top + _DENSITY_HEIGHT + 8, _PLOT_WIDTH, rows_height)
    tints = np.full((len(detail.means), 3), 0.6)
    tints[detail.is_concept] = np.array(colours(owns.shape[1]))[detail.concepts]
    _density(density, detail, tints)
    _classes(by_class, detail, tints, labels[detail.rows], shown)
    for row, label in enumerate(shown):  # Plain text costs far less than a tick.
        baseline = top + _DENSITY_HEIGHT + 12 + rows_height * (row + 0.6) / (len(shown) + 0.2)
        sheet.text(_PLOT_LEFT - 6, baseline, names[label], SMALL, _PLOT_LEFT - MARGIN - 6, ha="right")
    by_class.set_xlim(density.get_xlim())
    if len(shown) < total:
        sheet.text(MARGIN, top + _DENSITY_HEIGHT, f"{len(shown)} of its {total:,} classes", 8)
    half = (_DENSITY_HEIGHT + 8 + rows_height - 84) // 2
    _bic(sheet.axes(_SIDE_LEFT, top, _SIDE_WIDTH, half), detail)
    _ratios(sheet.axes(_SIDE_LEFT, top + half + 84, _SIDE_WIDTH, half), detail)
    return sheet.picture()


def _owners(split: ConceptSplit, feature: int) -> Array:
    """bool [C, the feature's concepts]."""
    return split.concept_assignment[:, split.concept_feature == feature]


def _some_classes(owns: Array) -> list[int]:
    """By concept. Every concept gets its turn before any gets a second."""
    turns = chain.from_iterable(zip_longest(*(np.flatnonzero(column).tolist() for column in owns.T)))
    chosen = [label for label in dict.fromkeys(turns) if label is not None][:_MOST_CLASSES]
    return sorted(chosen, key=lambda label: np.flatnonzero(owns[label]).mean())


def _density(axes: Axes, detail: FeatureDetail, tints: Array) -> None:
    low, high = detail.values.min(), detail.values.max()
    spare = 0.04 * (high - low) or 1
    low, high = low - spare, high + spare
    heights, edges = np.histogram(
        detail.values, int(np.clip(2 * len(detail.values) ** 0.5, 20, 120)), (low, high), density=True
    )
    axes.stairs(heights, edges, fill=True, color="0.85")
    # A normal around one image is a needle, which would flatten the others.
    peaks = detail.weights / (detail.deviations * (2 * np.pi) ** 0.5)
    ceiling = max(heights.max(), min(peaks.max(), 2 * heights.max()))
    last_label = -np.inf
    for index, (mean, deviation, peak) in enumerate(zip(detail.means, detail.deviations, peaks, strict=True)):
        steps = np.linspace(-4, 4, 61)
        curve = np.minimum(peak * np.exp(-(steps**2) / 2), ceiling)
        axes.plot(mean + deviation * steps, curve, color=tints[index], ls="-" if detail.is_concept[index] else ":")
        if detail.is_concept[index] and detail.concepts.any():
            last_label = max(mean, last_label + 0.022 * (high - low))
            name = letter(int(detail.concepts[detail.is_concept[:index].sum()]))
            axes.text(last_label, 1.04 * ceiling, name, ha="center", va="bottom", size=8)
    dropped = " No class joined a dotted one." * (not detail.is_concept.all())
    title = f"All {len(detail.values):,} clustered images, and the fitted normals.{dropped}"
    axes.set_title(title, size=9)
    axes.set(xlim=(low, high), ylim=(0, 1.22 * ceiling), xticks=[], yticks=[])
    axes.spines["left"].set_visible(False)


def _classes(axes: Axes, detail: FeatureDetail, tints: Array, clustered: Array, labels: Sequence[int]) -> None:
    """A row a class: its images as dots, and a box from the first to the third quartile with the median."""
    dots, boxes, random = [], [], np.random.default_rng(0)
    for row, label in enumerate(labels):
        if not (own := np.flatnonzero(clustered == label)).size:
            axes.text(
                0.01,
                row,
                "no correctly classified training image",
                size=SMALL,
                color=GREY,
                va="center",
                transform=axes.get_yaxis_transform(),
            )
            continue
        values, colour = detail.values[own], (detail.probabilities[own].mean(axis=0) @ tints).clip(0, 1)
        dots += [
            (value, row + random.uniform(-0.25, 0.25), *colour) for value in random.permutation(values)[:_MOST_DOTS]
        ]
        first, median, third = np.quantile(values, [0.25, 0.5, 0.75])
        for left, right in ((first, median), (median, third)):
            boxes.append([(left, row - 0.35), (right, row - 0.35), (right, row + 0.35), (left, row + 0.35)])
    table = np.reshape(dots, (-1, 5))
    axes.scatter(table[:, 0], table[:, 1], s=7, c=table[:, 2:], lw=0, alpha=0.8)
    axes.add_collection(PolyCollection(boxes, facecolors="none", edgecolors=INK, linewidths=0.7))
    axes.hlines(range(len(labels)), 0, 1, color="0.92", lw=0.6, zorder=0, transform=axes.get_yaxis_transform())
    axes.set(ylim=(len(labels) - 0.4, -0.6), yticks=[], xlabel="Projection of the activation codes")
    axes.xaxis.set_major_locator(MaxNLocator(6))


def _bic(axes: Axes, detail: FeatureDetail) -> None:
    chosen, excess = len(detail.means), detail.bic - detail.bic.min()
    _choice(axes, np.arange(1, len(excess) + 1), excess, min(chosen, len(excess)) - 1)
    axes.set_title(f"BIC above its least: {chosen} chosen", size=9)
    axes.set_xlabel("Normals")


def _ratios(axes: Axes, detail: FeatureDetail) -> None:
    _choice(axes, np.arange(1, len(detail.ratios) + 1), detail.ratios, detail.depth)
    axes.set_title(f"Participation ratio: depth {detail.depth + 1}", size=9)
    axes.set_xlabel("Block of the codes")


def _choice(axes: Axes, x: Array, y: Array, chosen: int) -> None:
    axes.plot(x, y, color=INK, marker=".", lw=1)
    axes.plot(x[chosen], y[chosen], "o", markersize=9, markerfacecolor="none", color=RED, markeredgewidth=1.5)
    axes.set(xlim=(1 - max(0.5, 0.05 * len(x)), len(x) + max(0.5, 0.05 * len(x))), ymargin=0.15)
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1))
    axes.yaxis.set_major_locator(MaxNLocator(3, integer=True, min_n_ticks=1))
