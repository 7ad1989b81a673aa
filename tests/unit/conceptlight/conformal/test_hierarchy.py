"""The hierarchical score, and coverage under every score."""

import itertools

import numpy as np
import pytest
import torch

from conceptlight.conformal import Calibration
from conceptlight.conformal.evaluation import coherence_sums
from conceptlight.conformal.hierarchy import STOP, Hierarchy
from conceptlight.conformal.nonconformity import LOGIT_SCORES, Outputs
from conceptlight.conformal.tuning import at_temperature
from conceptlight.qpm.concepts import ConceptSplit
from conceptlight.qpm.sets import scores_of
from tests.support.hierarchies import plain_branches, plain_hierarchical

ASSIGNMENT = np.array([np.isin(range(7), each) for each in itertools.combinations(range(7), 3)])[::2]


def model(n_images, noise, reach=0.5):
    """Three features are split, and some classes own both concepts. Returns the split, its outputs and the labels."""
    rng, kinds = np.random.default_rng(0), np.array([[1, 0], [0, 1], [1, 1]], bool)[np.arange(len(ASSIGNMENT)) % 3]
    owners = [has[:, None] & kinds if feature < 3 else has[:, None] for feature, has in enumerate(ASSIGNMENT.T)]
    labels = rng.integers(len(ASSIGNMENT), size=n_images)
    features = torch.tensor(3 * ASSIGNMENT[labels] - 0.5 + noise * rng.normal(size=(n_images, 7))).relu()
    whole = ConceptSplit.of_owners(owners, features.numpy())
    split = ConceptSplit(whole.concept_assignment, whole.concept_feature, whole.inactive_value, reach=reach)
    return split, Outputs(split.logits(features), features), labels


def hierarchical(split, outputs):
    return scores_of(split, is_rectified=True)["hierarchical"](outputs, None)


@pytest.mark.parametrize("reach", [0, 0.5, 1])
def test_the_score_is_the_mean_probability_of_a_branch_and_sets_are_whole_branches_around_the_top_class(reach):
    split, outputs, _ = model(40, noise=2, reach=reach)
    concepts = [(each["feature"], each["classes"]) for each in split.listed()]
    images = zip(split.activations(outputs.features).tolist(), outputs.logits.tolist(), strict=True)
    for (activations, logits), scores in zip(images, hierarchical(split, outputs), strict=True):
        assert -np.exp(-scores) == pytest.approx(plain_hierarchical(concepts, activations, logits))
        branches = plain_branches(concepts, activations, logits)
        assert len(set(zip(branches, scores, strict=True))) == len(set(branches))
        assert scores[np.argmax(logits)] == scores.min()


def test_a_path_breaks_ties_by_feature_and_stops_at_its_first_zero():
    hierarchy = Hierarchy([(0, [0]), (1, [0, 1]), (2, [0, 1]), (3, [1])])
    assert hierarchy.paths(np.array([[1.0, 2, 2, 0]])).tolist() == [[[1, 2, 0], [1, 2, STOP]]]


def test_sets_stay_small_when_the_top_class_alone_meets_the_target():
    """The paper's rule then gives every class."""
    split, outputs, labels = model(600, noise=0.3)
    assert (outputs.logits.argmax(dim=1).numpy() == labels).mean() > 0.99
    scores = hierarchical(split, outputs)
    assert Calibration(scores[np.arange(300), labels[:300]]).sets(scores[300:], 0.1).sum(axis=1).max() == 1


def test_images_without_any_feature_do_not_bring_every_class_into_other_sets():
    """In the paper's rule they make the threshold 0, which every class meets."""
    split, outputs, labels = model(600, noise=0.3)
    outputs.features[::5], outputs.logits[::5] = 0, 0
    scores = hierarchical(split, outputs)
    sets = Calibration(scores[np.arange(300), labels[:300]]).sets(scores[300:], 0.1)
    assert sets[np.arange(300), labels[300:]].mean() >= 0.9
    assert sets[1::5].sum(axis=1).mean() < len(ASSIGNMENT) / 4


def test_an_images_scores_depend_on_no_other_image():
    """So nothing but the threshold is chosen on the calibration images, as the paper's level is."""
    split, outputs, _ = model(12, noise=2)
    alone = [hierarchical(split, Outputs(*(each[[row]] for each in outputs))) for row in range(12)]
    assert np.array_equal(np.concatenate(alone), hierarchical(split, outputs))


@pytest.mark.parametrize("name", [*LOGIT_SCORES, "hierarchical"])
def test_over_200_splits_coverage_lies_within_both_bounds_and_sets_nest(name):
    split, outputs, labels = model(1500, noise=1.3)
    rng, n, alphas = np.random.default_rng(1), 99, np.array([0.1, 0.05, 0.02])
    scores = at_temperature(scores_of(split, is_rectified=True)[name], 0.6)(outputs, rng.random(len(labels)))
    own, coverages = scores[np.arange(len(labels)), labels], []
    for _ in range(200):
        first, rest = np.split(rng.permutation(own), [n])
        coverages.append([Calibration(first).sets(rest, alpha).mean() for alpha in alphas])
    mean, chance = np.mean(coverages, axis=0), 3 * np.std(coverages, axis=0) / 200**0.5
    assert (1 - alphas - chance <= mean).all()
    assert (mean <= 1 - alphas + 1 / (n + 1) + chance).all()
    assert (np.diff([Calibration(first).sets(scores, alpha).astype(int) for alpha in alphas], axis=0) >= 0).all()


def test_coherence_is_the_mean_similarity_over_all_pairs_inside_all_sets():
    rng = np.random.default_rng(0)
    sets, similarity = rng.random((30, 6)) < 0.3, np.corrcoef(rng.random((6, 9)))
    pairs = [similarity[pair] for each in sets for pair in itertools.combinations(np.flatnonzero(each), 2)]
    assert np.divide(*coherence_sums(sets, similarity)) == pytest.approx(np.mean(pairs))
