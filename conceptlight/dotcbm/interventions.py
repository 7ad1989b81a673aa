"""Correcting concepts: which of them is one choice, and to what value is another."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

_MOST_POINTS = 21

ORDERS: dict[str, Callable[[Tensor, torch.Generator], Tensor]] = {
    "random": lambda activations, generator: torch.rand(activations.shape, generator=generator),
    "uncertain": lambda activations, generator: (activations - 0.5).abs(),
}
"""Each gives a score [N, M], and an image's concepts are corrected from the lowest up. None looks at the truth."""


class Curves(NamedTuple):
    counts: list[int]
    """How many concepts of each image were corrected, from none to all."""
    accuracy: dict[str, list[float]]
    """At each count, for each of `ORDERS`."""

    def at(self, order: str, share: float) -> float:
        """The accuracy at the count that is nearest to this share of the concepts, and at least one."""
        wanted = max(share * self.counts[-1], 1)
        return self.accuracy[order][int(np.argmin(np.abs(np.array(self.counts) - wanted)))]


def intervention_curves(
    head: Callable[[Tensor], Tensor], activations: Tensor, truth: Tensor, labels: Tensor, seed: int
) -> Curves:
    """Class accuracy as more and more of `activations` [N, M] are set to `truth` [N, M]."""
    counts = sorted(set(np.linspace(0, activations.shape[1], _MOST_POINTS).round().astype(int).tolist()))
    accuracy = {}
    for order, score in ORDERS.items():
        ranks = score(activations, torch.Generator().manual_seed(seed)).argsort(dim=1, stable=True).argsort(dim=1)
        predictions = (head(torch.where(ranks < count, truth, activations)).argmax(dim=1) for count in counts)
        accuracy[order] = [(predicted == labels).double().mean().item() for predicted in predictions]
    return Curves(counts, accuracy)
