"""What the report works out from stored logits. All of it describes; none of it chooses anything."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np
import torch
from scipy.stats import binomtest

from conceptlight.arrays import Array
from conceptlight.conformal.calibration import images_needed
from conceptlight.conformal.measures import Measures
from conceptlight.metrics import scores_by_name
from conceptlight.report.findings import ByScore, ClassResults, Curve, Rate
from conceptlight.runs.study import HeldOut

_ALPHAS = (0.3, 0.25, 0.2, 0.15, 0.1, 0.075, 0.05, 0.04, 0.03, 0.02, 0.01)
_RESPLITS = 20
_RESPLITS_OF_MANY = 5
_MANY_SCORES = 5_000_000


@dataclass(frozen=True, eq=False)
class Analysis(Measures):
    """Its figures agree with `metrics.json`."""

    def spread(self, logits: HeldOut) -> dict[str, float]:
        """Standard deviations over random splits of the held-out images, which are the same for every model."""
        n_images, rng, results = len(logits.calibration) + len(logits.test), np.random.default_rng(self.seed), []
        for _ in range(_RESPLITS if n_images * logits.test.shape[1] <= _MANY_SCORES else _RESPLITS_OF_MANY):
            order = torch.from_numpy(rng.permutation(n_images))
            dealt = _dealt_anew(logits, order)
            own = replace(self, features=self.features and _dealt_anew(self.features, order), similarity=None)
            results.append(own.of_scores(dealt, self.usual_scores) | own.of_default_sets(dealt))
        return {key: float(np.std([each[key] for each in results], ddof=1)) for key in results[0]}

    def classes(self, logits: HeldOut) -> ClassResults:
        labels, n_classes = logits.labels.numpy(), logits.test.shape[1]
        confusion = np.zeros((n_classes, n_classes), int)
        np.add.at(confusion, (labels, logits.test.argmax(dim=1).numpy()), 1)
        covered, *_ = self.sets(logits, self.tuning.score, [self.alpha])
        counts, hits = confusion.sum(axis=1), np.bincount(labels, covered[:, 0], n_classes)
        return ClassResults(confusion, wilson(confusion.diagonal(), counts), wilson(hits, counts))

    def set_sizes(self, logits: HeldOut) -> ByScore:
        """At the run's alpha, and at others for which there are calibration images enough."""
        others = (alpha for alpha in _ALPHAS if images_needed(alpha) <= len(logits.calibration))
        alphas, plain = sorted({self.alpha, *others}, reverse=True), replace(self, similarity=None)
        sets = {name: plain.sets(logits, name, alphas) for name in self.usual_scores}
        return {name: Curve(covered.mean(axis=0), sizes.mean(axis=0)) for name, (covered, sizes, _) in sets.items()}

    def fuzziness(self, models: Iterable[tuple[float, HeldOut]]) -> ByScore:
        """Of each model's logits, against the number that comes with them."""
        names = scores_by_name(self.randomized)
        results = {x: self.of_scores(logits, names) for x, logits in models}
        return {
            name: Curve(np.array(list(results)), np.array([each[f"{name}_fuzziness"] for each in results.values()]))
            for name in names
        }


def _dealt_anew(answers: HeldOut, order: torch.Tensor) -> HeldOut:
    pool, labels = torch.cat([answers.calibration, answers.test]), torch.cat([answers[1], answers.labels])
    first, rest = order.tensor_split([len(answers.calibration)])
    return HeldOut(pool[first], labels[first], pool[rest], labels[rest])


def wilson(hits: Array, counts: Array) -> Rate:
    """Unlike the normal interval, it keeps a width at 0 and 1, where classes with few images often lie."""
    values, intervals = np.full(len(counts), np.nan), np.full((len(counts), 2), np.nan)
    for label in np.flatnonzero(counts):
        result = binomtest(int(hits[label]), int(counts[label]))
        values[label], intervals[label] = result.statistic, result.proportion_ci(method="wilson")
    return Rate(values, *intervals.T)
