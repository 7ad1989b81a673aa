"""Planting a shortcut in real images: a small coloured square that gives away some classes in training."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from conceptlight.io.images import has_image_name, open_image

_COLOURS = ("#ff00ff", "#00e5ff", "#ffe600", "#ff2a00", "#00ff40", "#2040ff")


def first_classes(folder: Path, n_classes: int, most: int) -> dict[str, list[Path]]:
    """With at most so many images of each."""
    classes = sorted(folder.iterdir())[:n_classes]
    return {each.name: sorted(file for file in each.iterdir() if has_image_name(file.name))[:most] for each in classes}


@dataclass(frozen=True)
class Tags:
    """
    Args:
        n_classes: How many classes, at even steps through the list, are tagged in training.
        n_colours: Each of those classes has one of them.
        side: As a share of the image's shorter side.
        place: Of its middle, in shares of the image's sides. By default it lies anywhere in the middle half.
        of_training: The share of those classes' training images that are tagged.
        of_others: The share of all held-out images that get a tag, in a random one of the colours.
    """

    n_classes: int = 4
    n_colours: int = 4
    side: float = 0.12
    place: tuple[float, float] | None = None
    of_training: float = 0.95
    of_others: float = 0.8

    def plant(self, images: Mapping[str, Mapping[str, Sequence[Path]]], out: Path, seed: int) -> dict[str, list[float]]:
        """Write `images`, by split and class, to `out`. Returns each tag's box, in shares of its image's sides."""
        rng, boxes, names = np.random.default_rng(seed), {}, sorted(images["train"])
        tagged = names[:: len(names) // self.n_classes][: self.n_classes]
        for split, classes in images.items():
            for name, file in ((name, file) for name, files in classes.items() for file in files):
                image, path = open_image(file), f"{split}/{name}/{file.stem}.png"
                if split == "train":
                    colour = tagged.index(name) if name in tagged and rng.random() < self.of_training else None
                else:
                    colour = int(rng.integers(self.n_colours)) if rng.random() < self.of_others else None
                if colour is not None:
                    boxes[path] = self._draw(image, _COLOURS[colour % self.n_colours], rng)
                (out / path).parent.mkdir(parents=True, exist_ok=True)
                image.save(out / path, compress_level=1)
        return boxes

    def _draw(self, image: Image.Image, colour: str, rng: np.random.Generator) -> list[float]:
        side = self.side * min(image.size)
        corner = np.array(self.place or rng.uniform(0.25, 0.75, 2)) * image.size - side / 2
        ImageDraw.Draw(image).rectangle((*corner, *(corner + side)), colour)
        return (np.concatenate([corner, corner + side]) / np.tile(image.size, 2)).tolist()
