"""What the report works out from stored logits. All of it describes; none of it chooses anything."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from scipy.stats import binomtest

from conceptlight import conformal
from conceptlight.arrays import Array
from conceptlight.conformal.calibration import images_needed
from conceptlight.conformal.evaluation import calibrate_and_score, evaluate_score
from conceptlight.conformal.nonconformity import LOGIT_SCORES, Outputs, Score
from conceptlight.metrics import prediction_metrics, scores_by_name
from conceptlight.report.findings import ByScore, ClassResults, Curve, Rate
from conceptlight.runs.study import HeldOut

_ALPHAS = (0.3, 0.25, 0.2, 0.15, 0.1, 0.075, 0.05, 0.04, 0.03, 0.02, 0.01)
_RESPLITS = 20
_RESPLITS_OF_MANY = 5
_MANY_SCORES = 5_000_000


@dataclass(frozen=True)
class Analysis:
    """With a run's `conformal` settings and seed, so that its figures agree with `metrics.json`."""

    alpha: float = 0.1
    randomized: bool = True
    seed: int = 0

    def metrics(self, logits: HeldOut) -> dict[str, float]:
        return prediction_metrics(*logits, alpha=self.alpha, seed=self.seed, randomized=self.randomized)

    def sets(self, logits: HeldOut, features: HeldOut, scores: Mapping[str, Score]) -> dict[str, float]:
        """Each of a stored model's scores, with one threshold and with a threshold for each class."""
        named = {name: score for name, score in scores.items() if name != "aps_plain"}
        named |= {name: scores[score] for name, score in scores_by_name(self.randomized).items()}
        first, rest = Outputs(logits.calibration, features.calibration), Outputs(logits.test, features.test)
        held_out = first, logits.calibration_labels.numpy(), rest, logits.labels.numpy()
        return {
            f"{name}{suffix}_{key}": value
            for suffix, by_class in {"": False, "_by_class": True}.items()
            for name, score in named.items()
            for key, value in vars(evaluate_score(*held_out, score, self.alpha, self.seed, by_class)).items()
        }

    def spread(self, logits: HeldOut) -> dict[str, float]:
        """Standard deviations over random splits of the held-out images, which are the same for every model."""
        pool, labels = torch.cat([logits.calibration, logits.test]), torch.cat([logits[1], logits.labels])
        rng, results = np.random.default_rng(self.seed), []
        for _ in range(_RESPLITS if pool.numel() <= _MANY_SCORES else _RESPLITS_OF_MANY):
            first, rest = torch.from_numpy(rng.permutation(len(pool))).tensor_split([len(logits.calibration)])
            results.append(self._conformal(HeldOut(pool[first], labels[first], pool[rest], labels[rest])))
        return {key: float(np.std([each[key] for each in results], ddof=1)) for key in results[0]}

    def classes(self, logits: HeldOut) -> ClassResults:
        labels, n_classes = logits.labels.numpy(), logits.test.shape[1]
        confusion = np.zeros((n_classes, n_classes), int)
        np.add.at(confusion, (labels, logits.test.argmax(dim=1).numpy()), 1)
        covered, _ = self._sets(logits, scores_by_name(self.randomized)["aps"], [self.alpha])
        counts, hits = confusion.sum(axis=1), np.bincount(labels, covered[:, 0], n_classes)
        return ClassResults(confusion, wilson(confusion.diagonal(), counts), wilson(hits, counts))

    def set_sizes(self, logits: HeldOut) -> ByScore:
        """At the run's alpha, and at others for which there are calibration images enough."""
        others = (alpha for alpha in _ALPHAS if images_needed(alpha) <= len(logits.calibration))
        alphas = sorted({self.alpha, *others}, reverse=True)
        sets = {name: self._sets(logits, score, alphas) for name, score in scores_by_name(self.randomized).items()}
        return {name: Curve(covered.mean(axis=0), sizes.mean(axis=0)) for name, (covered, sizes) in sets.items()}

    def fuzziness(self, models: Iterable[tuple[float, HeldOut]]) -> ByScore:
        """Of each model's logits, against the number that comes with them."""
        results = {x: self._conformal(logits) for x, logits in models}
        return {
            name: Curve(np.array(list(results)), np.array([each[f"{name}_fuzziness"] for each in results.values()]))
            for name in scores_by_name(self.randomized)
        }

    def _conformal(self, logits: HeldOut) -> Mapping[str, float]:
        return {
            f"{name}_{key}": value
            for name, score in scores_by_name(self.randomized).items()
            for key, value in vars(conformal.evaluate(*logits, score, self.alpha, self.seed)).items()
        }

    def _sets(self, logits: HeldOut, score: str, alphas: Sequence[float]) -> tuple[Array, Array]:
        """[N, alphas]: whether each test image's set holds its class, and that set's size."""
        first, first_labels, rest, labels = (each.numpy() for each in logits)
        calibration, chunks = calibrate_and_score(
            Outputs(first, first), first_labels, Outputs(rest, rest), LOGIT_SCORES[score], self.seed
        )
        thresholds = np.array([calibration.threshold(alpha) for alpha in alphas])
        covered, sizes = [], []
        for rows, scores in chunks:
            covered.append(scores[np.arange(len(scores)), labels[rows], None] <= thresholds)
            sizes.append((scores[:, :, None] <= thresholds).sum(axis=1))
        return np.concatenate(covered), np.concatenate(sizes)


def wilson(hits: Array, counts: Array) -> Rate:
    """Unlike the normal interval, it keeps a width at 0 and 1, where classes with few images often lie."""
    values, intervals = np.full(len(counts), np.nan), np.full((len(counts), 2), np.nan)
    for label in np.flatnonzero(counts):
        result = binomtest(int(hits[label]), int(counts[label]))
        values[label], intervals[label] = result.statistic, result.proportion_ci(method="wilson")
    return Rate(values, *intervals.T)
