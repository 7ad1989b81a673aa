"""RAPS and class-conditional calibration."""

import math

import numpy as np
import pytest
from scipy.special import softmax

from conceptlight import conformal
from conceptlight.conformal.calibration import TooFewImagesWarning


def test_raps_is_aps_with_a_penalty_for_each_rank_beyond_the_second():
    rng = np.random.default_rng(0)
    logits, noise = rng.normal(size=(20, 7)), rng.random(20)
    expected = [
        [p[p > own].sum() + u * own + 0.01 * max((p >= own).sum() - 2, 0) for own in p]
        for p, u in zip(softmax(logits, axis=1), noise, strict=True)
    ]
    np.testing.assert_allclose(conformal.scores(logits, "raps", noise) + 1, expected, atol=1e-12)


def test_each_class_gets_the_threshold_and_p_values_of_its_own_images():
    rng = np.random.default_rng(0)
    true_scores, labels, scores = rng.random(200), rng.integers(4, size=200), rng.random((9, 4))
    calibration = conformal.ClassConditionalCalibration(true_scores, labels, 4)
    for label in range(4):
        own = np.sort(true_scores[labels == label])
        threshold = own[math.ceil((len(own) + 1) * 0.75) - 1]
        assert (calibration.sets(scores, 0.25)[:, label] == (scores[:, label] <= threshold)).all()
        expected = [(1 + (own >= score).sum()) / (len(own) + 1) for score in scores[:, label]]
        np.testing.assert_allclose(calibration.p_values(scores)[:, label], expected)


def test_a_class_with_too_few_images_is_in_every_set_and_the_number_needed_is_told():
    calibration = conformal.ClassConditionalCalibration(np.zeros(23), np.repeat([0, 1], [20, 3]), 3)
    with pytest.warns(TooFewImagesWarning, match=" 9 calibration images.*2 of 3"):
        assert calibration.sets(np.ones((1, 3)), 0.1).tolist() == [[False, True, True]]


@pytest.mark.parametrize("score", ["thr", "aps", "raps"])
@pytest.mark.parametrize("alpha", [0.05, 0.1, 0.2])
def test_every_class_is_covered_as_promised_over_200_splits(score, alpha):
    rng, n_classes, n = np.random.default_rng(0), 4, 60
    labels = np.tile(np.arange(n_classes), 4 * n)
    logits = rng.normal(size=(len(labels), n_classes)) + np.diag([4, 3, 2, -1])[labels]  # The last class is hard.
    coverage = []
    for _ in range(200):
        rows = (n_classes * rng.permutation(4 * n)[:, None] + np.arange(n_classes)).ravel()
        scores = conformal.scores(logits[rows], score, rng.random(len(rows)))
        first, rest = np.split(scores, [n * n_classes])
        own = first[np.arange(len(first)), labels[: len(first)]]
        sets = conformal.ClassConditionalCalibration(own, labels[: len(first)], n_classes).sets(rest, alpha)
        coverage.append([sets[label::n_classes, label].mean() for label in range(n_classes)])
    mean, error = np.mean(coverage, axis=0), np.std(coverage, axis=0) / math.sqrt(200)
    assert (mean > 1 - alpha - 3.5 * error).all()
    assert (mean < 1 - alpha + 1 / (n + 1) + 3.5 * error).all()


def test_the_worst_class_shows_what_the_mean_hides():
    rng = np.random.default_rng(0)
    labels = rng.integers(5, size=8000)
    logits = rng.normal(size=(8000, 5)) + np.diag([4, 4, 4, 4, 0])[labels]
    halves = logits[:4000], labels[:4000], logits[4000:], labels[4000:]
    marginal, by_class = (conformal.evaluate(*halves, "thr", class_conditional=each) for each in (False, True))
    scores = conformal.scores(logits, "thr")[np.arange(8000), labels]
    covered = scores[4000:] <= conformal.Calibration(scores[:4000]).threshold(0.1)
    assert marginal.worst_class_coverage == pytest.approx(covered[labels[4000:] == 4].mean())
    assert marginal.worst_class_coverage < 0.6 < 0.86 < by_class.worst_class_coverage
