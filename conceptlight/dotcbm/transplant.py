"""The transplant test: give an image another class's part, and see whether that part's concepts follow."""

import math
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image

from conceptlight.arrays import Array
from conceptlight.parts.marks import Part, Point

RADIUS = 0.14
"""Of the pasted disc, as a share of the image's sides."""

_SOFT_EDGE = 0.03
_FEWEST_CASES = 20


class Graft(NamedTuple):
    """The disc around `source` in the image `donor` is pasted at `target` in the image `host`."""

    host: int
    donor: int
    part: str
    target: Point
    source: Point

    def pasted(self, host: Image.Image, donor: Image.Image) -> Image.Image:
        """Of two images of one size. Where the disc reaches over the donor's border, the border repeats."""
        (width, height), (x, y) = host.size, self.target
        across, down = (np.arange(width) + 0.5) / width, (np.arange(height) + 0.5) / height
        opacity = np.clip((RADIUS - np.hypot(across - x, down[:, None] - y)) / _SOFT_EDGE + 0.5, 0, 1)
        columns = ((across - x + self.source[0]) * width).astype(int).clip(0, width - 1)
        rows = ((down - y + self.source[1]) * height).astype(int).clip(0, height - 1)
        moved = Image.fromarray(np.asarray(donor)[rows[:, None], columns])
        return Image.composite(moved, host, Image.fromarray((255 * opacity).round().astype(np.uint8)))


def random_grafts(
    parts: Sequence[Sequence[Part]], labels: Sequence[int], names: Collection[str | None], count: int, seed: int
) -> list[Graft]:
    """Up to `count`, between images of two classes that both show the part. The parts among `names` take turns."""
    places = dict[str, dict[int, Point]]()
    for image, own in enumerate(parts):
        for part in (each for each in own if each.name in names):
            places.setdefault(part.name, {}).setdefault(image, part.middle)
    usable = sorted(name for name, own in places.items() if len({labels[image] for image in own}) > 1)
    random, grafts = np.random.default_rng(seed), list[Graft]()
    for turn in range(min(count, 2 * len(labels)) if usable else 0):
        name = usable[turn % len(usable)]
        host = int(random.choice([*places[name]]))
        donor = int(random.choice([image for image in places[name] if labels[image] != labels[host]]))
        grafts.append(Graft(host, donor, name, places[name][host], places[name][donor]))
    return list(dict.fromkeys(grafts))


def transplant_metrics(
    grafts: Sequence[Graft],
    before: Array,
    after: Array,
    truth: Array,
    parts: Sequence[Sequence[Part]],
    concept_parts: Sequence[str | None],
) -> dict[str, float]:
    """Over the concepts in which host and donor differ, and which were right on the untouched host.

    `transplant_follows` is the share of those about the pasted part that now have the donor's value.
    `transplant_stays` is the share of those about parts more than two radii away that keep the host's.

    Args:
        before: bool [N, M], the concepts that are found in each image. `truth` has those that it really has.
        after: bool [grafts, M]
    """
    follows, stays = list[bool](), list[bool]()
    for graft, found in zip(grafts, after, strict=True):
        host, own = truth[graft.host], parts[graft.host]
        near = {each.name for each in own if math.dist(each.middle, graft.target) <= 2 * RADIUS}
        far = {each.name for each in own} - near
        for concept in np.flatnonzero((host != truth[graft.donor]) & (before[graft.host] == host)).tolist():
            if concept_parts[concept] == graft.part:
                follows.append(found[concept] != host[concept])
            elif concept_parts[concept] in far:
                stays.append(found[concept] == host[concept])
    outcomes = {"transplant_follows": follows, "transplant_stays": stays}
    return {key: float(np.mean(own)) for key, own in outcomes.items() if len(own) >= _FEWEST_CASES}
