"""What is fitted about a model's prediction sets, as a run stores it. `fitting.py` finds it."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Final, NamedTuple, Self

from torch import Tensor

from conceptlight.arrays import Array, to_numpy
from conceptlight.conformal.nonconformity import Outputs, Score

ALPHAS = (0.1, 0.05, 0.02)
"""Those that sets are fitted for and reported at."""
USUAL_SCORE: Final = "thr"


class Unseen(NamedTuple):
    """Answers on N images that the answering model has not trained on, and that neither calibrate nor test.

    They are validation images, or training images that were each answered by a model trained on the other folds.
    """

    logits: Tensor
    """[N, C]"""
    labels: Tensor
    """[N]"""
    features: Tensor | None = None
    """[N, K], for a model that is split or whose scores read them."""


@dataclass(frozen=True)
class Tuning:
    """The defaults are those of the papers, and of a model that was stored without one.

    Attributes:
        score: The one that is used when none is named.
        temperature: Divides the logits for the probabilities, and for any score that has none of its own.
        temperatures: Each score's own.
        reach: The share of a split's deduction that is taken from the logits. With 0, the concepts only explain.
        clusters: Each class's cluster for clustered thresholds, or -1 if too few images could place it.
        n_images: How many it was fitted on.
    """

    score: str = "aps"
    temperature: float = 1.0
    temperatures: Mapping[str, float] = field(default_factory=dict)
    reach: float = 1.0
    clusters: Sequence[int] | None = None
    n_images: int = 0

    def __post_init__(self) -> None:
        if not all(0 < each < math.inf for each in (self.temperature, *self.temperatures.values())):
            raise ValueError("a temperature is not a positive number")
        if not 0 <= self.reach <= 1:
            raise ValueError("the reach is not from 0 to 1")

    def within(self, offered: Collection[str]) -> Self:
        """For a model that may lack the default score, as the black boxes beside a CHiQPM do."""
        return self if self.score in offered else replace(self, score=USUAL_SCORE)

    def temperature_of(self, score: str) -> float:
        return self.temperatures.get(score, self.temperature)

    def tempered(self, scores: Mapping[str, Score]) -> dict[str, Score]:
        return {name: at_temperature(score, self.temperature_of(name)) for name, score in scores.items()}


def at_temperature(score: Score, temperature: float) -> Score:
    return score if temperature == 1 else partial(_divided, score, temperature)


def _divided(score: Score, temperature: float, outputs: Outputs, noise: Array) -> Array:
    return score(outputs._replace(logits=to_numpy(outputs.logits, float) / temperature), noise)
