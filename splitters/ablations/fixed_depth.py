"""Figure 11a: the same depth for every feature."""

from dataclasses import dataclass

import numpy as np

from conceptlight.errors import InputError
from splitters.monoqpm import MonoQPMSplitter


@dataclass(frozen=True, kw_only=True)
class FixedDepthSplitter(MonoQPMSplitter):
    """MonoQPM without equation 17.

    Args:
        depth: Blocks are taken from the start until they hold this share of the code values.
    """

    depth: float = 0.55

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 0 < self.depth <= 1:
            raise InputError(f"depth must be above 0 and at most 1, not {self.depth}.")
        object.__setattr__(self, "name", f"depth{100 * self.depth:.0f}")

    def _depth(self, ratios: list[int], widths: list[int], by_part: bool) -> int:
        return int(np.argmax(np.cumsum(widths) / sum(widths) >= self.depth))
