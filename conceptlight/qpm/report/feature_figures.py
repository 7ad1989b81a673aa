"""One picture a feature: examples above the projection that split it (MonoQPM, appendix A).

There are many of these, so they are laid out in pixels and the images are pasted in, which is several times quicker
than a layout engine and an axes for each image.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from PIL import Image, ImageDraw, ImageOps

from conceptlight.arrays import Array
from conceptlight.qpm.concept_tags import letter
from conceptlight.qpm.concepts import ConceptSplit, FeatureDetail
from conceptlight.qpm.report.feature_examples import Choice, Example, TrainingImages, choose, outcome, owners
from conceptlight.report.lettering import fitted, two_lines
from conceptlight.report.style import FEATURE_DPI, GREY, INK, RED, colours, rendered

COLUMNS = 8
_EXAMPLES = 800  # In all, since each costs a pass of the network.
_MOST_ROWS = 3
_WIDTH, _MARGIN, _HEADER = 1200, 16, 76
_TILE, _GAP, _CAPTION, _BORDER = 139, 8, 58, 6
_SMALL = 7.5  # Points.
_SMALL_PIXELS = _SMALL * FEATURE_DPI / 72
_PLOT_LEFT, _PLOT_WIDTH, _DENSITY_HEIGHT, _ROW_HEIGHT = 200, 660, 130, 17
_SIDE_LEFT, _SIDE_WIDTH = 950, 230
_MOST_DOTS = 100  # Of a class.


def picture_makers(
    split: ConceptSplit, training: TrainingImages, names: Sequence[str]
) -> list[Callable[[], Image.Image]]:
    n_features = len(split.inactive_value)
    most = COLUMNS * min(max(_EXAMPLES // (n_features * COLUMNS), 1), _MOST_ROWS)
    return [partial(feature_picture, split, training, feature, names, most) for feature in range(n_features)]


def feature_picture(
    split: ConceptSplit, training: TrainingImages, feature: int, names: Sequence[str], most_examples: int
) -> Image.Image:
    owns, detail = owners(split, feature), split.details.get(feature)
    choices, palette = choose(split, training, feature, most_examples), colours(owns.shape[1])
    labels = list(dict.fromkeys(choice.label for choice in choices))
    gallery_end = _HEADER + -(-len(choices) // COLUMNS) * (_TILE + _CAPTION)
    rows_height = max(_ROW_HEIGHT * len(labels), 170)
    height = gallery_end + (_DENSITY_HEIGHT + rows_height + 96 if detail else 0)
    sheet = _Sheet(height)

    sheet.text(_MARGIN, 28, f"Feature {feature}", size=13, weight="bold")
    sheet.text(_MARGIN + 160, 28, fitted(outcome(split, feature), 64), size=10)
    sheet.text(_MARGIN, 50, _what_is_shown(owns, choices), size=8, color="0.3")
    key = "Under an image: the class, its concept with the class's mean probability of it, and the feature's value."
    key = key if detail else "Under an image: the class, and the feature's value."
    sheet.text(_MARGIN, 66, f"{key} The square marks the peak." * bool(choices), size=8, color="0.3")
    corners = [
        (_MARGIN + index % COLUMNS * (_TILE + _GAP), _HEADER + index // COLUMNS * (_TILE + _CAPTION))
        for index in range(len(choices))
    ]
    for choice, (x, y) in zip(choices, corners, strict=True):
        lines = [*filter(None, two_lines(names[choice.label], _TILE / _SMALL_PIXELS - 0.3))]
        lines.append(_numbers(feature, choice, owns.shape[1], training.features[choice.row, feature]))
        for index, line in enumerate(lines, start=1):
            sheet.text(x, y + _TILE + 15 * index, line, size=_SMALL, color="0.3" if index == len(lines) else "black")

    if detail:
        top = gallery_end + 30
        density = sheet.axes(_PLOT_LEFT, top, _PLOT_WIDTH, _DENSITY_HEIGHT)
        by_class = sheet.axes(_PLOT_LEFT, top + _DENSITY_HEIGHT + 8, _PLOT_WIDTH, rows_height)
        tints = np.full((len(detail.means), 3), 0.6)
        tints[detail.is_concept] = palette
        _density(density, detail, tints)
        _classes(by_class, detail, tints, training.labels[detail.rows], labels, names)
        by_class.set_xlim(density.get_xlim())
        half = (_DENSITY_HEIGHT + 8 + rows_height - 84) // 2
        _bic(sheet.axes(_SIDE_LEFT, top, _SIDE_WIDTH, half), detail)
        _ratios(sheet.axes(_SIDE_LEFT, top + half + 84, _SIDE_WIDTH, half), detail)

    picture = rendered(sheet.figure)
    examples = training.examples(feature, [choice.row for choice in choices]) if choices else []
    for choice, example, corner in zip(choices, examples, corners, strict=True):
        picture.paste(_tile(example, palette[choice.owned]), corner)
    return picture


class _Sheet:
    """A figure that is addressed in pixels from its top left corner."""

    def __init__(self, height: int) -> None:
        self.figure, self.height = Figure((_WIDTH / FEATURE_DPI, height / FEATURE_DPI), FEATURE_DPI), height

    def text(self, x: float, baseline: float, text: str, **look: Any) -> None:
        self.figure.text(x / _WIDTH, 1 - baseline / self.height, text, **look)

    def axes(self, x: float, y: float, width: float, height: float) -> Axes:
        axes = self.figure.add_axes((x / _WIDTH, 1 - (y + height) / self.height, width / _WIDTH, height / self.height))
        axes.tick_params(labelsize=_SMALL)
        # Placed by hand, a label does not measure the ticks.
        axes.xaxis.set_label_coords(0.5, -26 / height)
        axes.yaxis.set_label_coords(-50 / width, 0.5)
        return axes


def _what_is_shown(owns: Array, choices: Sequence[Choice]) -> str:
    classes, concepts = len({each.label for each in choices}), len({each.concept for each in choices})
    total = np.count_nonzero(owns.any(axis=1))
    if not choices:
        return "It has no training image to show."
    if len(choices) == owns.sum():
        return "An example for each class and each concept that it owns. The border has the colours of those concepts."
    some = f"Only {classes} of its {total:,} classes are shown" if classes < total else "Each class is shown"
    of_concepts = f", and {concepts} of its concepts" if concepts < owns.shape[1] else ""
    examples = f"in {len(choices)} of {owns.sum():,} examples"
    return f"{some}{of_concepts}, {examples}. The border has the colours of the class's concepts."


def _numbers(feature: int, choice: Choice, n_concepts: int, value: float) -> str:
    if n_concepts == 1:
        return f"value {value:.1f}"
    probability = "" if choice.probability is None else f" {choice.probability:.0%}"
    return f"{feature}{letter(choice.concept)}{probability}, value {value:.1f}"


def _tile(example: Example, border: Array) -> Image.Image:
    """The image in a border that has a stripe for each of the colours [n, 3]."""
    stripes = (255 * border).astype(np.uint8)[np.arange(_TILE) * len(border) // _TILE]
    tile, inner = Image.fromarray(np.tile(stripes, (_TILE, 1, 1))), _TILE - 2 * _BORDER
    image = ImageOps.contain(example.image.convert("RGB"), (inner, inner))
    x, y = np.array(image.size) * example.peak
    canvas, reach = ImageDraw.Draw(image), 11
    canvas.rectangle((x - reach - 1, y - reach - 1, x + reach + 1, y + reach + 1), outline="white", width=4)
    canvas.rectangle((x - reach, y - reach, x + reach, y + reach), outline="red", width=2)
    tile.paste(image, ((_TILE - image.width) // 2, (_TILE - image.height) // 2))
    return tile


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
        if detail.is_concept[index] and detail.is_concept.sum() > 1:
            last_label = max(mean, last_label + 0.022 * (high - low))
            name = letter(int(detail.is_concept[:index].sum()))
            axes.text(last_label, 1.04 * ceiling, name, ha="center", va="bottom", size=8)
    dropped = " No class joined a dotted one." * (not detail.is_concept.all())
    title = f"All {len(detail.values):,} clustered images, and the fitted normals.{dropped}"
    axes.set_title(title, size=9)
    axes.set(xlim=(low, high), ylim=(0, 1.22 * ceiling), xticks=[], yticks=[])
    axes.spines["left"].set_visible(False)


def _classes(
    axes: Axes, detail: FeatureDetail, tints: Array, clustered: Array, labels: Sequence[int], names: Sequence[str]
) -> None:
    """A row a class: its images as dots, and a box from the first to the third quartile with the median."""
    dots, boxes, random = [], [], np.random.default_rng(0)
    for row, label in enumerate(labels):
        if not (own := np.flatnonzero(clustered == label)).size:
            axes.text(
                0.01,
                row,
                "no correctly classified training image",
                size=_SMALL,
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
    for row, label in enumerate(labels):  # Plain text costs far less than a tick.
        name = fitted(names[label], (_PLOT_LEFT - _MARGIN - 6) / _SMALL_PIXELS)
        axes.text(-0.01, row, name, size=_SMALL, ha="right", va="center", transform=axes.get_yaxis_transform())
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
