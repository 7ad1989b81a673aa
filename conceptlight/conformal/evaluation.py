"""How valid and how efficient a model is as a conformal predictor."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import scipy  # Its parts load when they are used, so `predict` does not wait for them.

from conceptlight.arrays import CPU, Array, ArrayOrTensor, checked, checked_labels, device_of
from conceptlight.conformal.calibration import Calibration, ClassConditionalCalibration, calibration_of
from conceptlight.conformal.nonconformity import LOGIT_SCORES, Outputs, Score, chosen
from conceptlight.errors import InputError

_SCORES_AT_ONCE = 1 << 20


@dataclass(frozen=True)
class Evaluation:
    """Means over the test images.

    Attributes:
        coverage: The share of sets that hold the true class.
        set_size: The number of classes in a set.
        fuzziness: The sum of the wrong classes' p-values (equation 4). It does not depend on alpha.
        ace: How far the true classes' p-values are from uniform (equation 18), as a fraction.
        worst_class_coverage: The least of the classes that have a test image. With few images a class, chance alone
            puts it well under the target.
    """

    coverage: float
    set_size: float
    fuzziness: float
    ace: float
    worst_class_coverage: float


def evaluate(
    calibration_logits: ArrayOrTensor,
    calibration_labels: ArrayOrTensor,
    logits: ArrayOrTensor,
    labels: ArrayOrTensor,
    score: str = "aps",
    alpha: float = 0.1,
    seed: int = 0,
    *,
    class_conditional: bool = False,
) -> Evaluation:
    """Calibrate on [n, C] logits with [n] labels, then measure the paper's sets, which may be empty, on [N, C] and [N].

    `score` is as in `scores`. The noise depends on `seed` and the image counts alone, so models that are compared on
    the same images get the same draws.
    """
    given = calibration_logits, logits
    logits = checked("logits", logits, (None, None))
    n_images, n_classes = logits.shape
    if not n_images:
        raise InputError("There is no test image to evaluate on.")
    labels = checked_labels("labels", labels, n_images, n_classes)
    calibration_logits = checked("calibration_logits", calibration_logits, (None, n_classes))
    calibration_labels = checked_labels("calibration_labels", calibration_labels, len(calibration_logits), n_classes)
    first, rest = (calibration_logits, logits) if device_of(*given) == CPU else given
    held_out = Outputs(first, first), calibration_labels, Outputs(rest, rest), labels
    return Evaluation(**evaluate_score(*held_out, chosen(score, LOGIT_SCORES), alpha, seed, class_conditional))


def evaluate_score(
    calibration_outputs: Outputs,
    calibration_labels: Array,
    outputs: Outputs,
    labels: Array,
    score: Score,
    alpha: float,
    seed: int,
    class_conditional: bool,
    clusters: Sequence[int] | None = None,
    similarity: Array | None = None,
) -> dict[str, float]:
    """The fields of an `Evaluation` for any score, on inputs that are known to be sound.

    With the classes' `similarity` [C, C] there is also the `coherence`, if any set holds two classes.
    """
    n_images = len(labels)
    calibration, chunks = calibrate_and_score(
        calibration_outputs, calibration_labels, outputs, score, seed, class_conditional, clusters
    )
    threshold = calibration.threshold(alpha)

    is_covered, true_p = np.empty(n_images, bool), np.empty(n_images)
    total_size, total_p, alike = 0, 0.0, np.zeros(2)
    for rows, chunk in chunks:
        truth, sets, p_values = (np.arange(len(chunk)), labels[rows]), chunk <= threshold, calibration.p_values(chunk)
        is_covered[rows], true_p[rows] = sets[truth], p_values[truth]
        total_size += int(sets.sum())
        total_p += p_values.sum()
        alike += coherence_sums(sets, similarity)
    counts = np.bincount(labels)
    found = Evaluation(
        coverage=float(is_covered.mean()),
        worst_class_coverage=float((np.bincount(labels, is_covered)[counts > 0] / counts[counts > 0]).min()),
        set_size=total_size / n_images,
        fuzziness=float((total_p - true_p.sum()) / n_images),
        ace=float(np.abs(np.sort(true_p) - np.linspace(0, 1, n_images)).mean()),
    )
    return vars(found) | ({"coherence": float(alike[0] / alike[1])} if alike[1] else {})


def coherence_sums(sets: Array, similarity: Array | None) -> tuple[float, float]:
    """Over all pairs of classes inside all sets [N, C]: their total similarity and their number, both twice over.

    The one divided by the other is CHiQPM's set coherence.
    """
    if similarity is None:
        return 0, 0
    members = scipy.sparse.csr_array(sets, dtype=np.float64)
    pairs = (members.T @ members).toarray()
    np.fill_diagonal(pairs, 0)
    return (pairs * similarity).sum(), pairs.sum()


def calibrate_and_score(
    calibration_outputs: Outputs,
    calibration_labels: Array,
    outputs: Outputs,
    score: Score,
    seed: int,
    class_conditional: bool = False,
    clusters: Sequence[int] | None = None,
) -> tuple[Calibration | ClassConditionalCalibration, Iterator[tuple[slice, Array]]]:
    """The calibration, and the scores of `outputs` for a few rows at a time."""
    rng = np.random.default_rng(seed)
    own = true_scores(calibration_outputs, calibration_labels, score, rng)
    calibration = calibration_of(own, calibration_labels, outputs.logits.shape[1], class_conditional, clusters)
    return calibration, _scores_in_chunks(outputs, score, rng)


def true_scores(outputs: Outputs, labels: Array, score: Score, rng: np.random.Generator) -> Array:
    """[n], the score of each image's true class."""
    found = np.empty(len(labels))
    for rows, chunk in _scores_in_chunks(outputs, score, rng):
        found[rows] = chunk[np.arange(len(chunk)), labels[rows]]
    return found


def _scores_in_chunks(outputs: Outputs, score: Score, rng: np.random.Generator) -> Iterator[tuple[slice, Array]]:
    n_images, n_classes = outputs.logits.shape
    noise, step = rng.random(n_images), max(1, _SCORES_AT_ONCE // n_classes)
    for start in range(0, n_images, step):
        rows = slice(start, start + step)
        yield rows, score(Outputs(outputs.logits[rows], outputs.features[rows]), noise[rows])
