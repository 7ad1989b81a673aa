"""The photos of a DOT-CBM's report: test images with what is seen in them, and training images of every concept."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from conceptlight.io.images import open_image
from conceptlight.report import crops
from conceptlight.report.page import lossy
from conceptlight.serving.examples import Example
from conceptlight.serving.wording import Place

_ALL_BYTES, _MOST_BYTES = 4_000_000, 9_000
_MANY_PHOTOS = 1000


class Sighting(NamedTuple):
    concept: int
    activation: float
    heatmap: Image.Image | None
    """None where the concept's place is unknown."""


class GalleryImage(NamedTuple):
    number: int
    truth: str
    predicted: str
    photo: Image.Image
    sightings: list[Sighting]


class ConceptExamples(NamedTuple):
    having: Sequence[Example]
    lacking: Sequence[Example]


def for_the_page(examples: Sequence[ConceptExamples], places: Sequence[Place]) -> dict[str, Any]:
    """Each photo stands once in `photos`, so that thousands of concepts can share them.

    An example is its photo's number, its class, and the frame of a known place in percent: left, top, width, height.
    """
    files = sorted({each.file for own in examples for kind in own for each in kind})
    side, numbers = 224 if len(files) < _MANY_PHOTOS else 112, {file: number for number, file in enumerate(files)}
    budget = min(_ALL_BYTES / max(len(files), 1), _MOST_BYTES)
    photos = [lossy(crops.fitted_into(open_image(file), side), budget) for file in files]

    def described(example: Example, place: Place) -> list[Any]:
        number = numbers[example.file]
        if not place.is_known:
            return [number, example.class_title, None]
        corners = np.reshape(crops.window(example.heatmap, size := photos[number].size), (2, 2)) * 100 / size
        return [number, example.class_title, np.round([*corners[0], *(corners[1] - corners[0])]).tolist()]

    return {
        "photos": [each.source for each in photos],
        "examples": [
            [[described(each, place) for each in kind] for kind in own]
            for own, place in zip(examples, places, strict=True)
        ],
    }
