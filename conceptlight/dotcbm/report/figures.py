"""Figures of the head's weights, of the heatmaps, and of what correcting concepts does."""

from collections.abc import Mapping, Sequence
from itertools import cycle

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from conceptlight.arrays import Array
from conceptlight.dotcbm.concept_set import PRESENT
from conceptlight.dotcbm.interventions import Curves
from conceptlight.dotcbm.report.pictures import GalleryImage
from conceptlight.report.class_figures import MOST_CLASSES, NAME_EMS
from conceptlight.report.concept_figures import MOST_COLUMNS, class_matrix, pair_figure, title_of_some
from conceptlight.report.confusions import hardest_pair, most_confused
from conceptlight.report.curve_figures import with_legend
from conceptlight.report.findings import Curve, Findings
from conceptlight.report.lettering import fitted
from conceptlight.report.plots import Panel, panel_grid
from conceptlight.report.style import BLUE, INK, ORANGE, PALETTE, percent
from conceptlight.serving.wording import Place

LINES = {"dotcbm": (BLUE, "-")}
_MOST_BARS = 16
_ORDERS = {"random": "In random order", "uncertain": "Most uncertain first"}


def class_concepts(
    findings: Findings, head_weights: Array, names: Sequence[str], concept_names: Sequence[str]
) -> Figure:
    shown = most_confused(findings.classes.confusion, MOST_CLASSES)
    weights = head_weights[shown]
    # Every class's strongest concept first, then every class's second, and so on.
    by_rank = np.argsort(-weights, axis=1, kind="stable").T.ravel()
    concepts = list(dict.fromkeys(by_rank.tolist()))[: MOST_COLUMNS - 10]
    concepts = sorted(concepts) if len(concepts) == len(concept_names) else concepts
    labels = [fitted(concept_names[concept], NAME_EMS) for concept in concepts]
    figure, axes = class_matrix(names, shown, labels, extra=(3.4, 3.2))
    axes.tick_params(axis="x", labelrotation=90)
    reach = np.abs(weights[:, concepts]).max() or 1
    picture = axes.imshow(
        weights[:, concepts], cmap="RdBu", vmin=-reach, vmax=reach, aspect="auto", interpolation="none"
    )
    rows, columns = np.nonzero(findings.concepts_of_classes[shown][:, concepts] >= PRESENT)
    axes.plot(columns, rows, "o", color="white", markeredgecolor=INK, markeredgewidth=0.6)
    axes.set_xlabel(title_of_some("Concept", len(concepts), len(concept_names), "strongest"))
    figure.colorbar(picture, label="Weight", aspect=max(1.5 * len(shown), 6))
    figure.supxlabel("A dot: the concept table gives the class this concept.")
    return figure


def confused_pair(
    findings: Findings, head_weights: Array, names: Sequence[str], concept_names: Sequence[str]
) -> Figure:
    first, second = pair = hardest_pair(findings)
    lead: Array = head_weights[first] - head_weights[second]
    strongest = np.argsort(-np.abs(lead), kind="stable")[:_MOST_BARS]
    shown = strongest[np.argsort(-lead[strongest], kind="stable")]
    figure, axes = pair_figure(findings, names, pair, len(shown), 0.22)
    axes.barh(range(len(shown)), lead[shown], color=[BLUE if lead[concept] > 0 else ORANGE for concept in shown])
    axes.axvline(0, color=INK, lw=0.8)
    axes.set_yticks(range(len(shown)), [fitted(concept_names[concept], 20) for concept in shown], size=8)
    axes.set_xlabel(title_of_some("Difference of their weights", len(shown), len(lead), "largest"))
    return figure


def interventions(curves: Mapping[str, Curve]) -> Figure | None:
    """For the page."""
    if not curves:
        return None
    figure = Figure((5, 3.2), layout="constrained")
    axes = figure.subplots()
    for (order, curve), colour, marker in zip(curves.items(), cycle(PALETTE), cycle("os^")):
        axes.plot(curve.x, curve.y, color=colour, marker=marker, label=_ORDERS.get(order, order))
    axes.set(xlabel="Concepts corrected in each image", ylabel="Test accuracy")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.yaxis.set_major_formatter(percent)
    low, high = axes.get_ylim()
    axes.set_yticks([tick for tick in axes.get_yticks() if low <= tick <= min(high, 1 + 1e-9)])
    axes.grid()
    return with_legend(figure)


def gallery_plot(
    gallery: Sequence[GalleryImage], names: Sequence[str], places: Sequence[Place], is_marked: bool
) -> Figure:
    """For `figures/heatmaps.png`. `is_marked`: some of the images have their parts' true places."""
    rows = []
    for _, truth, predicted, photo, sightings in gallery:
        rows.append([Panel(truth if predicted == truth else f"{truth}\ntaken for {predicted}", photo)])
        rows[-1] += [
            Panel(f"{names[concept]}\n{activation:.2f}, {places[concept].kind}", heatmap)
            for concept, activation, heatmap in sightings
            if heatmap
        ]
        if others := [
            f"{names[concept]} {activation:.2f}" for concept, activation, heatmap in sightings if not heatmap
        ]:
            rows[-1].append(Panel("Place unknown", "\n".join(others)))
    seen = [places[each.concept] for image in gallery for each in image.sightings]
    caption = ["Each image's most active concepts."]
    if any(place.is_known for place in seen):
        caption += ["A glow is as strong as the activation; its box is white."]
        caption += ["The part's true place is cyan."] * is_marked
    caption += [f"Unknown place? {remedy}" for remedy in sorted({place.remedy for place in seen} - {""})]
    return panel_grid(rows, " ".join(caption))


def intervention_plot(curves: Curves) -> Figure:
    """For `figures/interventions.png`, which a run writes even if it draws no report."""
    figure = Figure(figsize=(6, 4), layout="constrained")
    axes = figure.subplots()
    for order, accuracy in curves.accuracy.items():
        axes.plot(curves.counts, accuracy, marker="o", markersize=4, label=_ORDERS[order].lower())
    axes.set(xlabel="Concepts corrected in each image", ylabel="Test accuracy", title="Interventions")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=1))
    low, high = axes.get_ylim()
    axes.set_yticks([tick for tick in axes.get_yticks() if low <= tick <= min(high, 1 + 1e-9)])
    axes.grid(alpha=0.3)
    axes.legend(loc="lower right")
    return figure
