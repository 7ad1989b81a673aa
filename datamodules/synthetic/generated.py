"""Creatures drawn on demand: data with full ground truth that needs no network and no disk."""

import itertools
import math
from dataclasses import dataclass

import numpy as np

from conceptlight.errors import InputError, require_at_least
from datamodules.base import ImageDataModule
from datamodules.catalog import Catalog, Sample
from datamodules.synthetic.creatures import OUTLINES, PALETTES, Creature

_FREE_PARTS = 3
_FEWEST_COLOURS = 3
_MOST_CLASSES = sum(len(palette) ** _FREE_PARTS for palette in PALETTES.values())


@dataclass(kw_only=True, eq=False)
class GeneratedDataModule(ImageDataModule):
    """Birds and robots. A class is one colour for each part; classes alternate between the two families.

    The catalog's origins are the families, and its attributes are concepts such as "gold wing". Each picture has a mask
    and a box for each part.

    Args:
        n_classes: How many classes there are, up to 1,024.
        train_per_class: Training images of each class.
        held_out_per_class: Images of each class for calibration and testing.
    """

    _may_hold_copies = False

    n_classes: int = 20
    train_per_class: int = 60
    held_out_per_class: int = 30

    def _read(self, seed: int) -> Catalog:
        if not 1 <= self.n_classes <= _MOST_CLASSES:
            raise InputError(f"{self._key}.n_classes must be from 2 to {_MOST_CLASSES}, not {self.n_classes}.")
        require_at_least(1, {f"{self._key}.train_per_class": self.train_per_class})
        require_at_least(0, {f"{self._key}.held_out_per_class": self.held_out_per_class})
        species = _species(self.n_classes)
        samples = [
            Sample(creature, label, "train" if number < self.train_per_class else "held_out", annotation=creature)
            for label, (family, colours) in enumerate(species)
            for number in range(self.train_per_class + self.held_out_per_class)
            for creature in [Creature(family, colours, (seed, label, number))]
        ]
        concepts = [
            {f"{colour} {part}" for colour, part in zip(colours, OUTLINES[family], strict=True)}
            for family, colours in species
        ]
        concept_names = sorted(set().union(*concepts))
        return Catalog(
            class_names=[f"{family}-{'-'.join(colours)}" for family, colours in species],
            samples=samples,
            origins=np.array([family for family, _ in species]),
            attributes=np.array([[name in own for name in concept_names] for own in concepts], float),
            attribute_names=concept_names,
            parts={part: () for outline in OUTLINES.values() for part in outline},
        )


def _species(n_classes: int) -> list[tuple[str, tuple[str, ...]]]:
    """Each class's family and colours. They are the same for every seed."""
    per_family = math.ceil(n_classes / len(PALETTES))
    n_colours = next(n for n in itertools.count(_FEWEST_COLOURS) if n**_FREE_PARTS >= per_family)
    # The last part's colour is a checksum of the others, so any two classes differ in at least two parts.
    schemes = [(*free, sum(free) % n_colours) for free in itertools.product(range(n_colours), repeat=_FREE_PARTS)]
    shuffled = np.random.default_rng(0).permutation(schemes)[:per_family]
    species = [
        (family, tuple(palette[i] for i in scheme)) for scheme in shuffled for family, palette in PALETTES.items()
    ]
    return species[:n_classes]
