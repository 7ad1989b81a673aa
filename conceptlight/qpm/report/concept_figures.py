"""Figures of which concepts each class owns, and of the features that separate two classes."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from conceptlight.qpm.concept_tags import letter
from conceptlight.qpm.concepts import ConceptSplit
from conceptlight.qpm.report.gallery import Tested
from conceptlight.report.class_figures import MOST_CLASSES
from conceptlight.report.concept_figures import MOST_COLUMNS, SIDES, class_matrix, pair_figure, title_of_some
from conceptlight.report.confusions import hardest_pair, most_confused
from conceptlight.report.findings import Findings
from conceptlight.report.lettering import fitted
from conceptlight.report.style import colours, ink_on
from conceptlight.serving.wording import Concept, phrase


def class_concepts(findings: Findings, split: ConceptSplit, names: Sequence[str]) -> Figure:
    shown = most_confused(findings.classes.confusion, MOST_CLASSES)
    uses = split.assignment[shown].sum(axis=0)
    features = np.sort(np.argsort(-uses, kind="stable")[: min(np.count_nonzero(uses), MOST_COLUMNS)])
    figure, axes = class_matrix(names, shown, [str(feature) for feature in features], extra=(2.6, 1.5))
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
    axes.set_xlabel(title_of_some("Feature", len(features), int(np.count_nonzero(uses)), "most used"))
    figure.supxlabel(
        "A letter is the concept that the class owns, + stands for more,\nand • is a feature that is one concept."
    )
    return figure


def confused_pair(
    findings: Findings, split: ConceptSplit, concepts: Sequence[Concept], tested: Tested, names: Sequence[str]
) -> Figure:
    pair = hardest_pair(findings)
    first, second = split.assignment[list(pair)]
    groups = (first & ~second, first & second, second & ~first)
    features = np.concatenate([np.flatnonzero(group) for group in groups])
    figure, axes = pair_figure(findings, names, pair, len(features), 0.3)

    def owned(label: int, feature: int) -> str:
        return fitted(phrase([each for each in concepts if each.feature == feature and label in each.classes]), 12)

    for label, shift, (colour, marker) in zip(pair, (-0.17, 0.17), SIDES, strict=True):
        if len(values := tested.presence[tested.labels == label][:, features]):
            low, median, high = np.quantile(values, [0.25, 0.5, 0.75], axis=0)
            axes.hlines(np.arange(len(features)) + shift, low, high, color=colour, lw=2)
            axes.plot(median, np.arange(len(features)) + shift, marker, color=colour, markersize=5)
    labels = []
    for feature in features:
        one, other = (owned(label, feature) for label in pair)
        both = f"{one}, of both" if one == other else f"{one} and {other}"
        labels.append(both if one and other else f"{one or other}, of {fitted(names[pair[not one]], 12)}")
    axes.set_yticks(range(len(features)), labels, size=8)
    axes.set_xlabel("Presence in the test images: median and quartiles")
    axes.set_ylabel("Concepts" + ", model-labelled" * any(each.wording.model_labelled_by for each in concepts))
    return figure
