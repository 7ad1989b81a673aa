"""Training images with banned evidence from another class pasted on, from which a model learns to ignore it."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image

from conceptlight.arrays import Array
from datamodules.catalog import Picture, Sample
from datamodules.listing import digests_of

_EDGE = 0.3
_ODD = np.uint64(0x9E3779B97F4A7C15)


@dataclass(frozen=True, slots=True, eq=False)
class Pasted:
    """`place` [rows, columns], from 0 to 1, is where the donor shows the evidence."""

    host: Picture
    donor: Picture
    place: Array
    size: tuple[int, int]

    def open(self) -> Image.Image:
        inside = np.asarray(Image.fromarray(self.place).resize(self.size, Image.Resampling.BILINEAR)) > _EDGE
        donor, host = (each.open().resize(self.size) for each in (self.donor, self.host))
        return Image.composite(donor, host, Image.fromarray(inside))

    def identity(self) -> str:
        place = hashlib.sha256(self.place.tobytes()).hexdigest()
        return f"{self.host.identity()} with {self.donor.identity()} at {place}"


class Lottery:
    """Draws among training images by digests of them, and by no seed.

    So a refit with a few images more or less draws nearly the same ones, and finds their pastings in the cache.
    """

    def __init__(self, samples: Sequence[Sample]) -> None:
        self.samples, self.labels = samples, np.array([each.label for each in samples])
        self._tickets = digests_of(each.picture.identity() for each in samples).astype(np.uint64)

    def donors(self, weights: Array, count: int) -> list[int]:
        """Rows, each with a chance by its weight. If fewer have any, they come again."""
        rows = np.flatnonzero(weights > 0)
        waits = -np.log((self._tickets[rows] + 1.0) / 2.0**64) / weights[rows]
        return np.resize(rows[waits.argsort(kind="stable")[:count]], count).tolist() if len(rows) else []

    def hosts(self, donors: Sequence[int], owners: Sequence[int]) -> list[int]:
        """A row for each donor, of another class than its own and, if there is one, than the `owners`."""
        others, hosts, turns = ~np.isin(self.labels, owners), [], dict[int, int]()
        for donor in donors:
            rows = np.flatnonzero((self.labels != self.labels[donor]) & (others | ~others.any()))
            order = ((self._tickets[rows] ^ self._tickets[donor]) * _ODD).argsort(kind="stable")
            turns[donor] = turns.get(donor, -1) + 1
            hosts.append(int(rows[order[turns[donor] % len(rows)]]))
        return hosts

    def pasted(self, hosts: Sequence[int], donors: Sequence[int], places: Array, size: Sequence[int]) -> list[Sample]:
        """At this height and width. Each keeps its host's class."""
        pairs = zip(hosts, donors, np.round(places, 1).astype(np.float32), strict=True)
        return [
            Sample(Pasted(host.picture, self.samples[donor].picture, place, (size[1], size[0])), host.label, "train")
            for row, donor, place in pairs
            for host in [self.samples[row]]
        ]
