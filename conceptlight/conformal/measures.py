"""One model's figures in `metrics.json`, from its answers on the held-out images."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from conceptlight.arrays import Array
from conceptlight.conformal.calibration import images_needed
from conceptlight.conformal.evaluation import calibrate_and_score, coherence_sums, evaluate_score
from conceptlight.conformal.nonconformity import LOGIT_SCORES, Outputs, Score
from conceptlight.conformal.tuning import ALPHAS, Tuning
from conceptlight.metrics import classification_metrics, key_at, scores_by_name
from conceptlight.runs.study import HeldOut


@dataclass(frozen=True, eq=False)
class Measures:
    """With a run's `conformal` settings and seed. The fields from `tuning` on are one model's.

    Attributes:
        similarity: [C, C], of the classes' attributes or groups, for the coherence of sets.
        offered: The model's scores, at temperature 1.
        features: Those that its logits were computed from, if its scores read them.
    """

    alpha: float = 0.1
    randomized: bool = True
    seed: int = 0
    similarity: Array | None = None
    tuning: Tuning = field(default_factory=Tuning)
    offered: Mapping[str, Score] = field(default_factory=LOGIT_SCORES.copy)
    features: HeldOut | None = None

    @property
    def scores(self) -> dict[str, Score]:
        """By their prefixes in `metrics.json`, each at its temperature."""
        tempered = self.tuning.tempered(self.offered)
        named = {name: score for name, score in tempered.items() if name != "aps_plain"}
        return named | {name: tempered[score] for name, score in scores_by_name(self.randomized).items()}

    @property
    def usual_scores(self) -> list[str]:
        """Those that `fit` measures: the papers' two, the model's default, and any that it brings."""
        own = (name for name in self.offered if name not in LOGIT_SCORES)
        return list(dict.fromkeys([*scores_by_name(self.randomized), self.tuning.score, *own]))

    def metrics(self, logits: HeldOut) -> dict[str, float]:
        """A model as a classifier and as a conformal predictor."""
        found = classification_metrics(logits.test / self.tuning.temperature, logits.labels)
        found |= self.of_scores(logits, self.usual_scores) | self.of_default_sets(logits)
        return found | (self.of_scores(logits, [self.tuning.score], "_by_cluster") if self.tuning.clusters else {})

    def of_scores(self, logits: HeldOut, names: Iterable[str], by: str = "") -> dict[str, float]:
        """The papers' sets, which may be empty. `by` is "_by_class" or "_by_cluster" for more than one threshold."""
        held_out, scores = self._held_out(logits), self.scores
        how = self.seed, by == "_by_class", self.tuning.clusters if by == "_by_cluster" else None, self.similarity
        return {
            f"{name}{by}_{key}": value
            for name in names
            for key, value in evaluate_score(*held_out, scores[name], self.alpha, *how).items()
        }

    def of_default_sets(self, logits: HeldOut) -> dict[str, float]:
        """As `predict` gives them, at each of `ALPHAS` that there are calibration images enough for."""
        alphas = [alpha for alpha in ALPHAS if images_needed(alpha) <= len(logits.calibration)]
        covered, sizes, alike = self.sets(logits, self.tuning.score, alphas, allow_empty=False)
        metrics = {}
        for place, alpha in enumerate(alphas):
            metrics[key_at("set_size", alpha)] = float(sizes[:, place].mean())
            metrics[key_at("coverage", alpha)] = float(covered[:, place].mean())
            if alike[place, 1]:
                metrics[key_at("coherence", alpha)] = float(alike[place, 0] / alike[place, 1])
        return metrics

    def sets(
        self, logits: HeldOut, score: str, alphas: Sequence[float], allow_empty: bool = True
    ) -> tuple[Array, Array, Array]:
        """[N, alphas]: whether each test image's set holds its class, and its size. Then the `coherence_sums`."""
        first, first_labels, rest, labels = self._held_out(logits)
        calibration, chunks = calibrate_and_score(first, first_labels, rest, self.scores[score], self.seed)
        thresholds, tops = [calibration.threshold(alpha) for alpha in alphas], logits.test.argmax(dim=1).numpy()
        covered, sizes = np.zeros((len(labels), len(alphas)), bool), np.zeros((len(labels), len(alphas)), int)
        alike = np.zeros((len(alphas), 2))
        for rows, scores in chunks:
            each = np.arange(len(scores))
            for place, threshold in enumerate(thresholds):
                sets = scores <= threshold
                sets[each, tops[rows]] |= ~sets.any(axis=1) & (not allow_empty)
                covered[rows, place], sizes[rows, place] = sets[each, labels[rows]], sets.sum(axis=1)
                alike[place] += coherence_sums(sets, self.similarity)
        return covered, sizes, alike

    def _held_out(self, logits: HeldOut) -> tuple[Outputs, Array, Outputs, Array]:
        features = self.features or logits
        first, rest = Outputs(logits.calibration, features.calibration), Outputs(logits.test, features.test)
        return first, logits.calibration_labels.numpy(), rest, logits.labels.numpy()
