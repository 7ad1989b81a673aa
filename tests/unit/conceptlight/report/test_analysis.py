"""What the report works out from logits, against formulas written plainly and scikit-learn."""

import numpy as np
import pytest
from sklearn.metrics import confusion_matrix, recall_score

from conceptlight import conformal
from conceptlight.report.analysis import Analysis, wilson
from tests.support.report_data import held_out


def test_wilsons_interval_ends_where_the_score_test_rejects_and_a_class_without_images_has_none():
    hits, counts = np.array([0, 3, 7, 90, 0]), np.array([5, 10, 7, 100, 0])
    rate = wilson(hits, counts)
    np.testing.assert_allclose(rate.value[:4], [0, 0.3, 1, 0.9])
    for end in (rate.low[:4], rate.high[:4]):
        np.testing.assert_allclose((rate.value[:4] - end) ** 2, 1.959964**2 * end * (1 - end) / counts[:4], atol=1e-6)
    assert (rate.low < rate.high)[:4].all()
    assert np.isnan([rate.value[4], rate.low[4], rate.high[4]]).all()


def test_the_classes_figures_add_up_to_the_runs():
    logits, analysis = held_out(), Analysis(alpha=0.2, seed=3)
    results, metrics, predicted = analysis.classes(logits), analysis.metrics(logits), logits.test.argmax(dim=1)
    assert (results.confusion == confusion_matrix(logits.labels, predicted)).all()
    np.testing.assert_allclose(results.recall.value, recall_score(logits.labels, predicted, average=None))
    assert np.average(results.coverage.value, weights=results.counts) == pytest.approx(metrics["aps_coverage"])


def test_the_curve_of_set_sizes_passes_through_each_alphas_evaluation():
    logits = held_out()
    for score, curve in Analysis().set_sizes(logits).items():
        for alpha in (0.2, 0.05):
            result = conformal.evaluate(*logits, score, alpha)
            assert np.isclose(np.c_[curve.x, curve.y], [result.coverage, result.set_size]).all(axis=1).any()


def test_the_spread_of_coverage_is_what_theory_expects():
    expected = np.sqrt(0.1 * 0.9 * (1 / 600 + 1 / 600))
    assert Analysis().spread(held_out())["aps_coverage"] == pytest.approx(expected, rel=0.4)
