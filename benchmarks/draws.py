"""A finished run's held-out images, dealt anew into calibration and test images many times."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
import torch

from conceptlight.arrays import Array
from conceptlight.conformal.calibration import calibration_of
from conceptlight.conformal.measures import Measures
from conceptlight.conformal.nonconformity import Outputs
from conceptlight.qpm.sets import scores_of
from conceptlight.qpm.study import QPMStudy
from conceptlight.runs.study import HeldOut
from conceptlight_pipelines.qpm.trying import own_splits

_NOISES = 5


@dataclass(frozen=True, eq=False)
class Pool:
    """One model's answers on all N held-out images, of which `n_calibrating` calibrate in each draw, as in the run."""

    outputs: Outputs
    labels: Array
    n_calibrating: int
    measures: Measures

    @classmethod
    def of(cls, run: Path, model: str, reach: float | None = None) -> Self:
        study = QPMStudy(run / "study")
        measures = Measures(tuning=study.tuning(model))
        if model.endswith("qpm"):
            split, features = own_splits(study)[model], study.held_out("qpm")
            split = split if reach is None else replace(split, reach=reach)
            logits = features.through(split.logits)
            measures = replace(measures, offered=scores_of(split, study.fitter().is_rectified))
        else:
            logits = features = study.held_out(model)
        labels = torch.cat([logits.calibration_labels, logits.labels]).numpy()
        return cls(Outputs(_whole(logits), _whole(features)), labels, len(logits.calibration), measures)

    @property
    def top(self) -> Array:
        return np.asarray(self.outputs.logits).argmax(axis=1)

    @property
    def accuracy(self) -> float:
        return float(np.mean(self.top == self.labels))

    def draws(
        self,
        score: str | None,
        alphas: Sequence[float],
        n_draws: int = 100,
        *,
        allow_empty: bool = False,
        clustered: bool = False,
    ) -> Iterator[tuple[Array, Array]]:
        """The rows [n] that test, and their sets [alphas, n, C]. With no `score`, the model's default."""
        tuning, rng, top = self.measures.tuning, np.random.default_rng(0), self.top
        function, clusters = self.measures.scores[score or tuning.score], tuning.clusters if clustered else None
        tables = [function(self.outputs, rng.random(len(top))) for _ in range(_NOISES)]
        for draw in range(n_draws):
            table, (first, rest) = tables[draw % len(tables)], np.split(rng.permutation(len(top)), [self.n_calibrating])
            own = table[first, self.labels[first]], self.labels[first]
            calibration = calibration_of(*own, table.shape[1], class_conditional=False, clusters=clusters)
            sets = np.stack([calibration.sets(table[rest], alpha) for alpha in alphas])
            sets[:, np.arange(len(rest)), top[rest]] |= ~sets.any(axis=2) & (not allow_empty)
            yield rest, sets

    def sizes(self, score: str | None, alphas: Sequence[float]) -> Array:
        """[alphas], of the sets that `predict` gives."""
        return np.mean([sets.sum(axis=2).mean(axis=1) for _, sets in self.draws(score, alphas)], axis=0)


def _whole(answers: HeldOut) -> torch.Tensor:
    return torch.cat([answers.calibration, answers.test])
