"""Each measure against its formula written plainly, or SciPy."""

import itertools

import numpy as np
import pytest
import torch
from scipy.spatial.distance import cosine
from scipy.special import softmax
from scipy.stats import norm

from conceptlight.qpm import interpretability


def test_sid5_is_the_sum_of_the_strongest_softmax_at_each_place():
    rng = np.random.default_rng(0)
    maps, weights = rng.normal(size=(3, 8, 4, 4)), rng.random((3, 8))
    expected = [
        np.max([softmax(own[f] / np.abs(own[f]).mean()) for f in np.argsort(-row)[:5]], axis=0).sum() / 5
        for own, row in zip(maps, weights, strict=True)
    ]
    np.testing.assert_allclose(interpretability.spatial_diversity(torch.tensor(maps), torch.tensor(weights)), expected)


def test_sid5_runs_from_a_fifth_for_equal_maps_to_one_for_separate_peaks():
    peaks, weights = torch.eye(49)[:5].view(1, 5, 7, 7), torch.ones(1, 5)
    assert interpretability.spatial_diversity(peaks, weights).item() == pytest.approx(1)
    assert interpretability.spatial_diversity(peaks[:, [0] * 5], weights).item() == pytest.approx(0.2)


def test_class_independence_is_one_less_the_strongest_classs_share():
    rng = np.random.default_rng(0)
    features, labels = rng.normal(size=(60, 4)), rng.integers(3, size=60)
    shares = [max(own[labels == c].sum() for c in range(3)) / own.sum() for own in (features - features.min(0)).T]
    assert interpretability.class_independence(features, labels) == pytest.approx(1 - np.mean(shares))


def test_contrastiveness_is_one_less_the_overlap_of_two_normals():
    rng = np.random.default_rng(0)
    two_modes = rng.normal(size=20_000) + 4 * rng.integers(2, size=20_000)
    assert interpretability.contrastiveness(two_modes[:, None]) == pytest.approx(1 - 2 * norm.cdf(-2), abs=0.005)
    assert interpretability.contrastiveness(np.ones((9, 1))) == 0


def test_structural_grounding_compares_the_25_most_alike_pairs():
    rng = np.random.default_rng(0)
    weights, attributes = rng.random((12, 6)), rng.random((12, 9))
    pairs = sorted(itertools.combinations(range(12), 2), key=lambda pair: cosine(*attributes[list(pair)]))[:25]
    learnt, truth = (sum(1 - cosine(rows[a], rows[b]) for a, b in pairs) for rows in (weights, attributes))
    assert interpretability.structural_grounding(weights, attributes) == pytest.approx(learnt / truth)
