"""Which training images show a feature's split (MonoQPM, appendix A)."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import chain, zip_longest
from typing import NamedTuple

import numpy as np
from PIL import Image

from conceptlight.arrays import Array
from conceptlight.qpm.concepts import ConceptSplit
from conceptlight.report.words import counted


class Example(NamedTuple):
    image: Image.Image
    """As the model sees it."""
    peak: tuple[float, float]
    """The x and y, from 0 to 1, of the feature's highest value."""


@dataclass(frozen=True, eq=False)
class TrainingImages:
    """The N images that a QPM of K features was trained on.

    Attributes:
        labels: [N].
        features: [N, K], standardised.
        examples: For a feature and some rows of the images. Each costs a pass of the network.
    """

    labels: Array
    features: Array
    examples: Callable[[int, Sequence[int]], list[Example]]


@dataclass(frozen=True, eq=False)
class Choice:
    """One class's example of one concept.

    Attributes:
        concept: Its index within the feature.
        owned: All of the feature's concepts that the class owns.
        row: Of the training images.
        probability: The concept's mean probability over the class's images, if they were clustered.
    """

    label: int
    concept: int
    owned: Array
    row: int
    probability: float | None


def owners(split: ConceptSplit, feature: int) -> Array:
    """bool [C, the feature's concepts]."""
    return split.concept_assignment[:, split.concept_feature == feature]


def outcome(split: ConceptSplit, feature: int) -> str:
    """What became of the feature, as a sentence."""
    owns = owners(split, feature)
    classes = counted(int(np.count_nonzero(owns.any(axis=1))), "class")
    if feature in split.left_whole:
        return f"{classes}. Left whole, because {split.left_whole[feature]}."
    if owns.shape[1] == 1:
        return f"{classes}. Left whole, because its images show only one concept."
    distinct = np.unique(owns, axis=1).shape[1]
    alike = f", which act as {distinct} because some have the same classes" * (distinct < owns.shape[1])
    return f"{classes}. Split into {owns.shape[1]} concepts{alike}."


def choose(split: ConceptSplit, training: TrainingImages, feature: int, most: int) -> list[Choice]:
    """By concept, and within it by falling probability. Every concept gets its turn before any gets a second."""
    owns = owners(split, feature)
    ranked = [_of_concept(split, training, feature, owns, concept) for concept in range(owns.shape[1])]
    turns = chain.from_iterable(zip_longest(*(range(len(each)) for each in ranked), fillvalue=-1))
    taking = [turn % len(ranked) for turn, rank in enumerate(turns) if rank >= 0][:most]
    # At even steps, so that a concept's doubtful classes are seen as well as its surest.
    steps = (np.linspace(0, len(each) - 1, taking.count(concept)) for concept, each in enumerate(ranked))
    return [each[round(step)] for each, own_steps in zip(ranked, steps, strict=True) for step in own_steps]


def _of_concept(split: ConceptSplit, training: TrainingImages, feature: int, owns: Array, concept: int) -> list[Choice]:
    detail, values, choices = split.details.get(feature), training.features[:, feature], []
    clustered = training.labels[detail.rows] if detail else np.empty(0)
    for label in np.flatnonzero(owns[:, concept]).tolist():
        probability = None
        if detail and (own := np.flatnonzero(clustered == label)).size:
            chances = detail.probabilities[own, np.flatnonzero(detail.is_concept)[concept]]
            # Many images are as good as certain. Of those, the most active shows the feature best.
            rows, probability = detail.rows[own[chances >= chances.max() - 1e-3]], float(chances.mean())
        else:
            rows = np.flatnonzero(training.labels == label)
        if rows.size:
            row = int(rows[values[rows].argmax()])
            choices.append(Choice(label, concept, np.flatnonzero(owns[label]), row, probability))
    return sorted(choices, key=lambda each: -(each.probability or 0))
