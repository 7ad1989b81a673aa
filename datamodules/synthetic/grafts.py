"""Images with a part of another one pasted on, for the transplant test."""

from collections.abc import Sequence
from dataclasses import dataclass

from PIL import Image

from conceptlight.dotcbm.transplant import Graft
from datamodules.catalog import Picture, Sample


@dataclass(frozen=True, slots=True)
class Grafted:
    host: Picture
    donor: Picture
    graft: Graft
    size: tuple[int, int]

    def open(self) -> Image.Image:
        return self.graft.pasted(*(each.open().resize(self.size) for each in (self.host, self.donor)))

    def identity(self) -> str:
        return f"{self.host.identity()} with {self.donor.identity()} by {self.graft}"


def grafted(samples: Sequence[Sample], grafts: Sequence[Graft], height_and_width: Sequence[int]) -> list[Sample]:
    """Each keeps its host's class and split."""
    size = height_and_width[1], height_and_width[0]
    pairs = ((samples[graft.host], samples[graft.donor], graft) for graft in grafts)
    return [
        Sample(Grafted(host.picture, donor.picture, graft, size), host.label, host.split)
        for host, donor, graft in pairs
    ]
