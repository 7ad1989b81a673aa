"""The shortcut test: objects on a plain colour that gives their class away in training, and misleads afterwards."""

import itertools
import math
import zlib
from dataclasses import dataclass, replace

import numpy as np
from PIL import Image

from conceptlight.errors import InputError
from datamodules.catalog import Annotation, Catalog, Picture

OWN_COLOUR = 0.8
OWN_COLOUR_SHIFTED = 0.3

Colour = tuple[int, ...]


@dataclass(frozen=True, slots=True)
class OnPlainColour:
    source: Picture
    annotation: Annotation
    colour: Colour

    def open(self) -> Image.Image:
        image = self.source.open()
        mask = self.annotation.mask().resize(image.size)
        return Image.composite(image, Image.new("RGB", image.size, self.colour), mask)

    def identity(self) -> str:
        return f"{self.source.identity()} on {self.colour} by {zlib.crc32(self.annotation.mask().tobytes())}"


def with_shortcut(catalog: Catalog, seed: int) -> Catalog:
    """Every object on a colour, and the test images once more as the "shifted" split."""
    colours, rng = _class_colours(len(catalog.class_names)), np.random.default_rng([seed, len(catalog.samples)])
    samples = []
    for sample in catalog.samples + [sample._replace(split="shifted") for sample in catalog.of("test")]:
        if sample.annotation is None:
            raise InputError(
                "data.shortcut needs a mask of the object in every image, and this dataset has none. "
                "For a folder of images, name a folder of masks as data.masks."
            )
        is_own = rng.random() < (OWN_COLOUR_SHIFTED if sample.split == "shifted" else OWN_COLOUR)
        colour = colours[(sample.label + (0 if is_own else rng.integers(1, len(colours)))) % len(colours)]
        samples.append(sample._replace(picture=OnPlainColour(sample.picture, sample.annotation, colour)))
    return replace(catalog, samples=samples)


def _class_colours(n_classes: int) -> list[Colour]:
    """Points of the coarsest lattice in the RGB cube that has enough of them."""
    levels = np.linspace(0, 255, max(2, math.ceil(n_classes ** (1 / 3)))).round().astype(int).tolist()
    lattice = list(itertools.product(levels, repeat=3))
    return [lattice[index] for index in np.random.default_rng(0).permutation(len(lattice))[:n_classes]]
