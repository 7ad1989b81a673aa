"""The crops of training images that show a QPM's concepts, classes and parts. Each image is looked at once."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from PIL import Image

from conceptlight.arrays import Array
from conceptlight.report import crops
from conceptlight.report.sheet import TILE
from conceptlight.report.style import PALETTE
from conceptlight.report.typical import PRESENT, ByRows, Typical, batches, is_in_view, presence_of, typical_values
from conceptlight.serving.examples import small
from conceptlight.serving.wording import Concept, Part

HAVING, LACKING, OF_A_PART = 5, 3, 8

_COLOURS = (*PALETTE, "#332288", "#999933", "#882255", "#bbbbbb", "#117733")


@dataclass(frozen=True, eq=False)
class TrainingImages:
    """The N images that a QPM of K features was trained on.

    Attributes:
        features: [N, K], standardised.
        maps: [n, K, rows, columns] for some rows. Each may cost a pass of the network.
        gates: [n, G, rows, columns] from 0 to 1: where each of G parts is. Only asked for if the concepts have parts.
    """

    labels: Array
    features: Array
    open: Callable[[int], Image.Image]
    maps: ByRows
    gates: ByRows


class Tested(NamedTuple):
    """The N test images. `presence` [N, K] is not cut off at 0 and 1."""

    labels: Array
    predicted: Array
    presence: Array


class Crop(NamedTuple):
    picture: Image.Image
    label: int


class Contrast(NamedTuple):
    """Of one concept."""

    having: list[Crop]
    lacking: list[Crop]


class Detail(NamedTuple):
    """One feature of a class, in the class's typical image."""

    concepts: list[int]
    colour: str
    picture: Image.Image
    is_present: bool


class Card(NamedTuple):
    """A class's typical image with the places of its features framed, and each of those enlarged."""

    photo: Image.Image
    details: list[Detail]


class PartRow(NamedTuple):
    part: Part
    colour: str
    n_features: int
    crops: list[Crop]


@dataclass(frozen=True, eq=False)
class Gallery:
    """
    Attributes:
        contrasts: By concept.
        cards: By label, for some classes.
        parted: Whole images in which each part has its colour.
    """

    contrasts: list[Contrast]
    cards: Mapping[int, Card]
    parts: list[PartRow]
    parted: list[Crop]

    @classmethod
    def of(
        cls, concepts: Sequence[Concept], assignment: Array, training: TrainingImages, carded: Sequence[int]
    ) -> Self:
        levels = typical_values(training.features, training.labels, assignment)
        parts = dict(sorted({each.feature: each.wording.part for each in concepts if each.wording.part}.items()))

        def areas_of(rows: list[int]) -> Array:
            return training.gates(rows).sum(axis=(2, 3))[:, [part.number for part in parts.values()]]

        typical = Typical(training.features, training.labels, levels, assignment, areas_of if parts else None)
        sides = [
            (typical.having(feature, classes, HAVING), typical.lacking(feature, classes, LACKING))
            for _, feature, classes, _ in concepts
        ]
        firsts = {label: typical.ranked[label][0] for label in sorted(carded) if label in typical.ranked}
        wanted = {row: set(np.flatnonzero(assignment[label]).tolist()) for label, row in firsts.items()}
        for concept, (having, lacking) in zip(concepts, sides, strict=True):
            for row in (*having, *lacking):
                wanted.setdefault(row, set()).add(concept.feature)

        cut, cards = dict[tuple[int, int], Crop](), dict[int, Card]()
        for some in batches(sorted(wanted)):
            for row, maps in zip(some, training.maps(some), strict=True):
                image, label = small(training.open(row)), int(training.labels[row])
                cut |= {(row, each): Crop(crops.crop(image, maps[each], TILE), label) for each in wanted[row]}
                if firsts.get(label) == row:
                    own, presence = np.flatnonzero(assignment[label]), presence_of(training.features[row], levels)
                    colours = [_colour(parts[k].number if parts else place) for place, k in enumerate(own.tolist())]
                    details = [
                        Detail(_owned(concepts, label, each), colour, cut[row, each].picture, presence[each] >= PRESENT)
                        for each, colour in zip(own.tolist(), colours, strict=True)
                    ]
                    photo = crops.with_windows(crops.fitted_into(image, TILE), maps[own], colours)
                    cards[label] = Card(photo, details)
        contrasts = [
            Contrast(*([cut[row, concept.feature] for row in side] for side in own))
            for concept, own in zip(concepts, sides, strict=True)
        ]
        return cls(contrasts, dict(sorted(cards.items())), *_parts([*parts.values()], training, typical))


def _owned(concepts: Sequence[Concept], label: int, feature: int) -> list[int]:
    return [index for index, each in enumerate(concepts) if each.feature == feature and label in each.classes]


def _colour(number: int) -> str:
    return _COLOURS[number % len(_COLOURS)]


def _parts(of_features: list[Part], training: TrainingImages, typical: Typical) -> tuple[list[PartRow], list[Crop]]:
    """Those that a concept reads, in typical images of classes from all over the list."""
    if not (parts := sorted(set(of_features))):
        return [], []
    rows = [row for own in typical.ranked.values() for row in own[: -(-4 * OF_A_PART // len(typical.ranked))]]
    gates = np.concatenate([*map(training.gates, batches(rows))])[:, [part.number for part in parts]]
    palette, in_view = [_colour(part.number) for part in parts], is_in_view(gates.sum(axis=(2, 3)))

    def made(place: int, draw: Callable[[Image.Image, Array], Image.Image], of: Array) -> Crop:
        return Crop(draw(small(training.open(rows[place])), of), int(training.labels[rows[place]]))

    shown = []
    for column, (part, colour) in enumerate(zip(parts, palette, strict=True)):
        own = [
            made(place, lambda image, gate: crops.crop(image, gate, TILE), gates[place, column])
            for place in _spread(np.flatnonzero(in_view[:, column]).tolist(), OF_A_PART)
        ]
        shown.append(PartRow(part, colour, of_features.count(part), own))
    parted = [
        made(place, lambda image, own: crops.parted(crops.fitted_into(image, TILE), own, palette), gates[place])
        for place in _spread(range(len(rows)), OF_A_PART)
    ]
    return shown, parted


def _spread(items: Sequence[int], most: int) -> list[int]:
    """At even steps."""
    return [items[place] for place in np.unique(np.linspace(0, len(items) - 1, most).round().astype(int))]
