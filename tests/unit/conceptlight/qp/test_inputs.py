import itertools

import numpy as np
import pytest

from conceptlight import qp
from conceptlight.qp import bias
from tests.support import authors_bias


@pytest.fixture
def maps_and_labels():
    rng = np.random.default_rng(0)
    labels = rng.integers(4, size=30)
    maps = rng.exponential(size=(30, 20, 4, 5)) + rng.random((4, 20))[labels][:, :, None, None]
    maps[:, 3, 2, 2] += 60  # an outlier in locality
    return maps.astype(np.float32), labels


def statistics_of(maps, labels):
    statistics = qp.FeatureStatistics(maps.shape[1], 4)
    for start in range(0, len(maps), 7):
        statistics.update(maps[start : start + 7], labels[start : start + 7])
    return statistics


def test_affinity_is_the_scaled_correlation(maps_and_labels):
    maps, labels = maps_and_labels
    features = maps.mean(axis=(2, 3))
    correlation = np.array([[np.corrcoef(feature, labels == c)[0, 1] for c in range(4)] for feature in features.T])
    statistics = statistics_of(maps, labels)
    np.testing.assert_allclose(statistics.affinity(), correlation / np.abs(correlation).max(), atol=1e-5)
    np.testing.assert_allclose(statistics.mean(), features.mean(axis=0), rtol=1e-5)
    np.testing.assert_allclose(statistics.std(), features.std(axis=0), rtol=1e-4)


def test_constant_features_have_no_affinity(maps_and_labels):
    maps, labels = maps_and_labels
    maps[:, 0], maps[:, 1] = 0, 0.1
    statistics = statistics_of(maps, labels)
    assert not statistics.affinity()[:2].any()
    assert np.isfinite(statistics.bias()).all()
    assert not statistics_of(0 * maps, labels).bias().any()


@pytest.mark.parametrize("shift", [0, 1.5], ids=["rectified", "signed"])
@pytest.mark.parametrize("seed", range(3))
def test_bias_equals_the_authors_formula(seed, shift):
    rng = np.random.default_rng(seed)
    maps = (rng.exponential(size=(12, 40, 5, 6)) * rng.lognormal(0, 0.5, size=(40, 1, 1)) - shift).astype(np.float32)
    maps[:, 3, 2, 2] += 60  # an outlier in locality
    found = statistics_of(maps, rng.integers(4, size=12)).bias()
    np.testing.assert_allclose(found, authors_bias.authors_bias(maps), atol=1e-5)
    assert found[3] == found.max() > 0


@pytest.mark.parametrize("size", [1, 2, 5, 30, 70, pytest.param(2048, marks=pytest.mark.slow)])
def test_the_largest_cluster_is_scikit_learns(size):
    rng = np.random.default_rng(size)
    two_humps, skewed = rng.normal(size=size) + 4 * rng.integers(2, size=size), -rng.lognormal(size=size)
    for values in (two_humps, skewed, np.maximum(two_humps, np.median(two_humps))):
        assert np.array_equal(bias.largest_cluster(values), np.sort(authors_bias.largest_cluster(values)))


def test_merged_parts_equal_the_whole(maps_and_labels):
    maps, labels = maps_and_labels
    merged, whole = statistics_of(maps[:11], labels[:11]), statistics_of(maps, labels)
    merged.merge(statistics_of(maps[11:], labels[11:]))
    np.testing.assert_allclose(merged.affinity(), whole.affinity(), atol=1e-6)
    np.testing.assert_allclose(merged.bias(), whole.bias(), atol=1e-6)


@pytest.mark.parametrize("seed", range(5))
def test_redundancy_spares_exactly_the_pairs_under_the_best_cliques_worst_cosine(seed):
    affinity = np.random.default_rng(seed).normal(0.5, 1, size=(10, 6))
    cosine = np.array([[a @ b / np.linalg.norm(a) / np.linalg.norm(b) for a in affinity] for b in affinity])
    np.fill_diagonal(cosine, 0)
    lowest = min(cosine[np.ix_(group, group)].max() for group in itertools.combinations(range(10), 4))
    expected = np.where(cosine > lowest + 1e-5, cosine / cosine.max(), 0)
    np.testing.assert_allclose(qp.redundancy(affinity, 4), expected, atol=1e-12)
    with_dead_features = qp.redundancy(np.vstack([affinity, np.zeros((4, 6))]), 4)
    np.testing.assert_allclose(with_dead_features[:10, :10], expected, atol=1e-12)


def test_with_two_classes_all_features_are_parallel_and_none_is_penalised():
    assert not qp.redundancy(np.random.default_rng(0).normal(size=(30, 1)) * [1, -1], 5).any()
