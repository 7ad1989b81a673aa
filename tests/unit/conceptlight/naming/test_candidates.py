"""Two parts with three looks each, whose scores follow the part vectors by a known rule."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy import stats
from sklearn.linear_model import Ridge
from sklearn.model_selection import LeaveOneOut, cross_val_predict

from conceptlight.naming.candidates import Candidates, correlations, is_kept_for_the_check
from conceptlight.naming.settings import NamingSettings
from conceptlight.parts.features import PartFeatures, PartsShape

SETTINGS = NamingSettings("siglip", "bird", "tail, wing", "red, blue, green")
LOOKS = torch.tensor([[0, 1], [1, 2], [2, 0], [0, 0]])  # By class and part.
EVERY = torch.arange(6)
OWNERS = torch.nn.functional.one_hot(LOOKS).flatten(1).bool()


def sample(n_images=48):
    labels, generator = torch.arange(n_images) % 4, torch.Generator().manual_seed(0)
    vectors = 2 + 3 * torch.eye(5)[LOOKS[labels]] + 0.5 * torch.randn(n_images, 2, 5, generator=generator)
    return vectors, vectors[:, :, :3].softmax(dim=2), labels


def fitted(part_words=(1, 0), n_images=48):
    return Candidates.fitted(*sample(n_images), 4, list(part_words))


def features_of(candidates, vectors):
    unnamed = PartFeatures.blank(PartsShape(2, 2, 5, 8, 4, False), 7, (2, 2))
    return candidates.backbone(unnamed).eval()(vectors).detach().flatten(1)


@pytest.mark.parametrize(("part", "look"), [(0, 2), (1, 0)])
def test_a_candidate_is_the_ridge_regression_of_its_look_on_its_part(part, look):
    (vectors, scores, labels), candidates = sample(), fitted()
    gives = ~is_kept_for_the_check(labels)
    inputs, targets = vectors[gives, part].numpy(), scores[gives, part, look].numpy()
    ridge = Ridge(alpha=0.3 * len(inputs))
    predicted = ridge.fit(inputs, targets).predict(inputs)
    expected = np.log1p(np.exp(stats.zscore(predicted, ddof=1)))
    np.testing.assert_allclose(features_of(candidates, vectors[gives])[:, 3 * part + look], expected, atol=1e-4)
    left_out = cross_val_predict(ridge, inputs, targets, cv=LeaveOneOut())
    assert candidates.reliability[3 * part + look] == pytest.approx(np.corrcoef(left_out, targets)[0, 1], abs=1e-4)
    by_class = [stats.zscore(expected, ddof=1)[labels[gives] == label].mean() for label in range(4)]
    np.testing.assert_allclose(candidates.class_means[:, 3 * part + look], by_class, atol=1e-4)


def test_the_candidates_come_part_by_part():
    assert fitted().part_of.tolist() == [0, 0, 0, 1, 1, 1]


def test_the_images_of_the_check_give_nothing_to_the_names():
    vectors, scores, labels = sample()
    checks = is_kept_for_the_check(labels)
    vectors[checks], scores[checks] = 9, 0.5
    changed, plain = vars(Candidates.fitted(vectors, scores, labels, 4, [1, 0])), vars(fitted())
    assert {key for key in plain if not torch.equal(plain[key], changed[key])} == {"check_vectors", "check_scores"}


def test_a_quarter_of_each_class_is_kept_for_the_check_but_never_its_only_image():
    labels = torch.tensor([0, 2] * 8 + [3, 3, 3, 4])
    assert labels[is_kept_for_the_check(labels)].tolist() == [0, 2, 0, 2]


def test_correlations_are_pearsons_and_0_for_a_constant():
    first, second = torch.randn(2, 20, 3, generator=torch.Generator().manual_seed(0))
    first[:, 2] = 4
    expected = [stats.pearsonr(first[:, column], second[:, column]).statistic for column in (0, 1)]
    assert correlations(first, second).tolist() == pytest.approx([*expected, 0], abs=1e-6)


def test_each_class_is_drawn_to_the_looks_that_it_has():
    affinity, _, _ = fitted().program(4)
    assert np.sort(np.argsort(-affinity, axis=0)[:2].T).tolist() == (LOOKS + torch.tensor([0, 3])).tolist()


def test_a_part_without_a_word_is_avoided_unless_no_part_has_one():
    both, first, neither = (fitted(words).program(4) for words in [(1, 0), (1, None), (None, None)])
    assert first[0][3:].max() < both[0][3:].max() / 2
    assert first[2][3:].max() < first[2][:3].min() - 1
    for expected, found in zip(both, neither, strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-5)


def test_a_look_that_the_vectors_do_not_tell_is_not_anchored():
    vectors, scores, labels = sample(200)
    scores[:, 1, 1] = torch.rand(200, generator=torch.Generator().manual_seed(1))
    anchors = Candidates.fitted(vectors, scores, labels, 4, [1, 0]).anchors(replace(SETTINGS, anchor=2.0))
    assert anchors.tolist() == [2, 2, 2, 2, 0, 2]


def test_a_name_carries_its_correlation_and_is_dropped_if_its_feature_has_left_it():
    candidates = fitted((1, None))
    features = features_of(candidates, candidates.check_vectors)
    features[:, 4] *= -1
    selected = torch.tensor([5, 4, 0])
    born = candidates.checked(features[:, selected], selected, OWNERS[:, selected], SETTINGS)
    assert (born.parts, born.looks, born.model) == (["wing", None], ["green", None, "red"], "siglip")
    expected = [np.corrcoef(features[:, each], candidates.check_scores[:, each])[0, 1] for each in selected]
    assert born.correlations == pytest.approx(expected, abs=1e-3)


def test_a_name_is_dropped_if_its_classes_do_not_have_that_look():
    candidates = fitted()
    assert candidates.checked(candidates.check_scores, EVERY, OWNERS, SETTINGS).looks == ["red", "blue", "green"] * 2
    assert candidates.checked(candidates.check_scores, EVERY, ~OWNERS, SETTINGS).looks == [None] * 6


@pytest.mark.parametrize(("n_images", "least", "is_named"), [(200, 0.5, True), (200, 0.7, False), (32, 0.5, False)])
def test_a_correlation_of_0_6_must_pass_the_setting_and_what_chance_gives_on_so_few_images(n_images, least, is_named):
    candidates = fitted(n_images=n_images)
    scores = stats.zscore(candidates.check_scores[:, 0].numpy())
    other = np.random.default_rng(0).normal(size=len(scores))
    feature = 0.6 * scores + 0.8 * stats.zscore(other - scores * (other @ scores) / len(scores))
    settings = replace(SETTINGS, min_correlation=least)
    born = candidates.checked(torch.tensor(feature)[:, None], EVERY[:1], OWNERS[:, :1], settings)
    assert (born.correlations, born.looks) == ([0.6], ["red" if is_named else None])


def test_with_too_few_images_to_check_nothing_is_named():
    candidates = fitted(n_images=8)
    born = candidates.checked(features_of(candidates, candidates.check_vectors), EVERY, OWNERS, SETTINGS)
    assert born.looks == [None] * 6
