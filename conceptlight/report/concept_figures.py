"""Figures of which concepts make up each class, and of what separates two classes."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from conceptlight.arrays import Array
from conceptlight.dotcbm.concept_set import PRESENT
from conceptlight.report.class_figures import MOST_CLASSES, NAME_EMS
from conceptlight.report.confusions import hardest_pair, most_confused
from conceptlight.report.findings import DOTCBMFindings, Findings, QPMFindings
from conceptlight.report.lettering import fitted
from conceptlight.report.names import counted, letter, short_names
from conceptlight.report.style import BLUE, INK, ORANGE, colours, ink_on

_MOST_COLUMNS = 50
_MOST_BARS = 16
_SIDES = ((BLUE, "o"), (ORANGE, "s"))
_CELL = 0.2  # Inches.


def qpm_classes(findings: QPMFindings, names: Sequence[str]) -> Figure:
    split, shown = findings.split, most_confused(findings.classes.confusion, MOST_CLASSES)
    uses = split.assignment[shown].sum(axis=0)
    features = np.sort(np.argsort(-uses, kind="stable")[: min(np.count_nonzero(uses), _MOST_COLUMNS)])
    figure, axes = _matrix(names, shown, [str(feature) for feature in features], extra=(2.6, 1.5))
    cells = np.ones((len(shown), len(features), 3))
    for column, feature in enumerate(features):
        owns = split.concept_assignment[shown][:, split.concept_feature == feature]
        palette = colours(owns.shape[1]) if owns.shape[1] > 1 else np.full((1, 3), 0.75)
        for row in np.flatnonzero(owns.any(axis=1)).tolist():
            own = np.flatnonzero(owns[row]).tolist()
            cells[row, column] = colour = palette[own].mean(axis=0)
            text = "".join(map(letter, own)) if owns.shape[1] > 1 else "•"
            look: Any = {"ha": "center", "va": "center", "size": 7, "color": ink_on(colour), "in_layout": False}
            axes.text(column, row, text if len(text) <= 2 else f"{letter(own[0])[0]}+", **look)
    axes.imshow(cells, interpolation="none", aspect="auto")
    axes.set_xlabel(_some("Feature", len(features), int(np.count_nonzero(uses)), "most used"))
    figure.supxlabel(
        "A letter is the concept that the class owns, + stands for more,\nand • is a feature that is one concept."
    )
    return figure


def dotcbm_classes(findings: DOTCBMFindings, names: Sequence[str], concept_names: Sequence[str]) -> Figure:
    shown = most_confused(findings.classes.confusion, MOST_CLASSES)
    weights = findings.head_weights[shown]
    # Every class's strongest concept first, then every class's second, and so on.
    by_rank = np.argsort(-weights, axis=1, kind="stable").T.ravel()
    concepts = list(dict.fromkeys(by_rank.tolist()))[: _MOST_COLUMNS - 10]
    concepts = sorted(concepts) if len(concepts) == len(concept_names) else concepts
    labels = [fitted(concept_names[concept], NAME_EMS) for concept in concepts]
    figure, axes = _matrix(names, shown, labels, extra=(3.4, 3.2))
    axes.tick_params(axis="x", labelrotation=90)
    reach = np.abs(weights[:, concepts]).max() or 1
    picture = axes.imshow(
        weights[:, concepts], cmap="RdBu", vmin=-reach, vmax=reach, aspect="auto", interpolation="none"
    )
    rows, columns = np.nonzero(findings.class_concepts[shown][:, concepts] >= PRESENT)
    axes.plot(columns, rows, "o", color="white", markeredgecolor=INK, markeredgewidth=0.6)
    axes.set_xlabel(_some("Concept", len(concepts), len(concept_names), "strongest"))
    figure.colorbar(picture, label="Weight", aspect=max(1.5 * len(shown), 6))
    figure.supxlabel("A dot: the concept table gives the class this concept.")
    return figure


def qpm_pair(findings: QPMFindings, names: Sequence[str]) -> Figure:
    split, pair, tags = (
        findings.split,
        hardest_pair(findings),
        np.array(short_names(findings.split, findings.concept_names)),
    )
    first, second = split.assignment[list(pair)]
    groups = (first & ~second, first & second, second & ~first)
    features = np.concatenate([np.flatnonzero(group) for group in groups])
    figure, axes = _pair_figure(findings, names, pair, len(features), 0.3)

    def owned(label: int, feature: int) -> str:
        return fitted(" ".join(tags[split.concept_assignment[label] & (split.concept_feature == feature)]), 12)

    for label, shift, (colour, marker) in zip(pair, (-0.17, 0.17), _SIDES, strict=True):
        if len(values := findings.train_features[findings.train_labels == label][:, features]):
            low, median, high = np.quantile(values, [0.25, 0.5, 0.75], axis=0)
            axes.hlines(np.arange(len(features)) + shift, low, high, color=colour, lw=2)
            axes.plot(median, np.arange(len(features)) + shift, marker, color=colour, markersize=5)
    labels = []
    for feature in features:
        one, other = (owned(label, feature) for label in pair)
        both = f"Both: {one}" if one == other else f"A: {one}, B: {other}"
        labels.append(both if one and other else f"Only A: {one}" if one else f"Only B: {other}")
    axes.set_yticks(range(len(features)), labels, size=8)
    axes.set_xlabel("The feature on the class's training images: median and quartiles")
    axes.set_ylabel("Concepts")
    return figure


def dotcbm_pair(findings: DOTCBMFindings, names: Sequence[str], concept_names: Sequence[str]) -> Figure:
    first, second = pair = hardest_pair(findings)
    lead: Array = findings.head_weights[first] - findings.head_weights[second]
    strongest = np.argsort(-np.abs(lead), kind="stable")[:_MOST_BARS]
    shown = strongest[np.argsort(-lead[strongest], kind="stable")]
    figure, axes = _pair_figure(findings, names, pair, len(shown), 0.22)
    axes.barh(range(len(shown)), lead[shown], color=[BLUE if lead[concept] > 0 else ORANGE for concept in shown])
    axes.axvline(0, color=INK, lw=0.8)
    axes.set_yticks(range(len(shown)), [fitted(concept_names[concept], 20) for concept in shown], size=8)
    axes.set_xlabel(_some("Weight for A less weight for B", len(shown), len(lead), "largest"))
    return figure


def _matrix(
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
    axes.set_title(_some("Classes", len(shown), len(names), "most confused"))
    return figure, axes


def _pair_figure(
    findings: Findings, names: Sequence[str], pair: tuple[int, int], rows: int, row_height: float
) -> tuple[Figure, Axes]:
    figure = Figure((7, 1.7 + row_height * rows), layout="constrained")
    axes = figure.subplots()
    mistakes = int(findings.classes.confusion[pair] + findings.classes.confusion[pair[::-1]])
    title = f"The most confused pair: {counted(mistakes, 'test image')} taken for the other class"
    figure.suptitle(title if mistakes else "No test image was misclassified. These two classes are most alike", size=10)
    labels = [f"{side}: {fitted(names[label], 20)}" for side, label in zip("AB", pair, strict=True)]
    keys = [Line2D([], [], color=colour, marker=marker, markersize=6) for colour, marker in _SIDES]
    figure.legend(keys, labels, loc="outside lower center", ncols=2)
    axes.set_ylim(rows - 0.4, -0.6)
    axes.grid()
    axes.set_axisbelow(True)
    return figure, axes


def _some(title: str, shown: int, total: int, which: str) -> str:
    return title if shown == total else f"{title}: the {shown} {which} of {total:,}"
