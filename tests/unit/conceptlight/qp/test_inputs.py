import itertools

import numpy as np
import pytest
from scipy.special import softmax

from conceptlight import qp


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
def test_bias_equals_its_description_written_out(maps_and_labels, shift):
    maps, labels = maps_and_labels
    maps -= shift
    locality, on_border, total_share = np.zeros((3, 20))
    for image, feature in itertools.product(maps, range(20)):
        share = np.abs(image[feature]).sum() / np.abs(image).sum()
        row, column = np.unravel_index(image[feature].argmax(), (4, 5))
        locality[feature] += share * softmax(image[feature]).max() / len(maps)
        on_border[feature] += share * (row in (0, 3) or column in (0, 4))
        total_share[feature] += share
    rate = on_border / total_share
    locality[rate > rate.mean()] = locality.min()
    locality = np.minimum(locality, locality.mean() + 3 * locality.std())
    locality -= locality.mean()
    np.testing.assert_allclose(statistics_of(maps, labels).bias(), locality / locality.max() * 0.1**0.5, atol=1e-5)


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
