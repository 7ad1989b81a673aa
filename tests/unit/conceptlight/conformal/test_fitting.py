"""Temperatures, the reach of a split, and clusters of classes."""

import itertools
import math
from dataclasses import replace

import numpy as np
import pytest
import torch

from conceptlight import conformal
from conceptlight.conformal.clusters import UNPLACED, cluster_classes
from conceptlight.conformal.fitting import fit_tuning
from conceptlight.conformal.measures import Measures
from conceptlight.conformal.nonconformity import LOGIT_SCORES
from conceptlight.conformal.tuning import Tuning, Unseen
from conceptlight.qpm.concepts import ConceptSplit
from conceptlight.qpm.sets import SplitFitter
from conceptlight.runs.study import HeldOut


def true_logits(seed, n_images=1500, n_classes=12):
    """The labels are drawn from their softmax."""
    generator = torch.Generator().manual_seed(seed)
    logits = 4 * torch.randn(n_images, n_classes, generator=generator)
    return logits, torch.multinomial(logits.softmax(dim=1), 1, generator=generator)[:, 0]


@pytest.mark.parametrize("factor", [0.1, 5])
def test_fitting_undoes_a_wrong_scale_and_gives_sets_as_small_as_the_true_probabilities_do(factor):
    (logits, labels), held_out = true_logits(0), HeldOut(*true_logits(1), *true_logits(2))
    tuning = fit_tuning(Unseen(factor * logits, labels), LOGIT_SCORES, "thr", np.full(12, 10))
    assert tuning.temperature == pytest.approx(factor, rel=0.2)
    best = Measures(tuning=Tuning("thr")).of_default_sets(held_out)["set_size_95"]
    for score, most in {"thr": 1.03, "aps": 1.08}.items():
        found = Measures(tuning=replace(tuning, score=score)).of_default_sets(held_out.through(lambda x: factor * x))
        assert found["set_size_95"] < most * best
    assert Measures(tuning=Tuning("aps")).of_default_sets(held_out)["set_size_95"] > 1.08 * best


def test_the_default_sets_are_those_of_the_formula_and_never_empty():
    held_out = HeldOut(*true_logits(1, 60), *true_logits(2, 200))
    first, rest = ((each.double() / 2).softmax(dim=1) for each in (held_out.calibration, held_out.test))
    own = first[range(60), held_out.calibration_labels].sort(descending=True).values
    found = Measures(tuning=Tuning("thr", temperatures={"thr": 2})).of_default_sets(held_out)
    for percent in (90, 95, 98):
        sets = (rest >= own[math.ceil(61 * percent / 100) - 1]) | (rest == rest.amax(dim=1, keepdim=True))
        assert found[f"set_size_{percent}"] == pytest.approx(sets.sum().item() / 200)
        assert found[f"coverage_{percent}"] == pytest.approx(sets[range(200), held_out.labels].sum().item() / 200)


def test_saps_follows_its_formula():
    found = conformal.scores(np.log([[0.2, 0.7, 0.1]]), "saps", np.array([0.25]))
    assert found[0] == pytest.approx([0.7 + 0.25 * 0.2, 0.25 * 0.7, 0.7 + 1.25 * 0.2])


def reach_of(families, n_images):
    """Features 0 to 2 are split by `families`. The last two features tell even from odd classes without fail."""
    subsets = np.array([np.isin(range(6), each) for each in itertools.combinations(range(6), 3)]).repeat(2, axis=0)
    assignment, rng = np.hstack([subsets, np.eye(2, dtype=bool)[np.arange(40) % 2]]), np.random.default_rng(0)
    labels = rng.integers(40, size=n_images)
    features = assignment[labels] * [*[2] * 6, 0.4, 0.4] + rng.normal(size=(n_images, 8)) * [*[0.8] * 6, 0, 0]
    features = torch.tensor(features * np.exp(rng.normal(size=(n_images, 1)) / 2)).float()
    owners = [
        has[:, None] & np.eye(2, dtype=bool)[families] if k < 6 else has[:, None] for k, has in enumerate(assignment.T)
    ]
    unseen = Unseen(features @ torch.tensor(assignment).float().T, torch.tensor(labels), features)
    whole = fit_tuning(unseen, {"thr": LOGIT_SCORES["thr"]}, "thr", np.ones(40))
    return SplitFitter(whole, unseen, np.ones(40), is_rectified=False)(
        ConceptSplit.of_owners(owners, features.numpy())
    ).reach


def test_a_split_reaches_the_logits_only_where_enough_unseen_images_show_a_gain():
    never_confused, often_confused = np.arange(40) % 2, np.arange(40) // 2 % 2
    assert reach_of(never_confused, 600) > 0
    assert reach_of(often_confused, 600) == 0
    assert reach_of(never_confused, 60) == 0


def test_a_partial_reach_lies_between_the_qpm_and_the_whole_split():
    split = ConceptSplit(np.array([[1, 0, 1], [0, 1, 0]], bool), np.array([0, 0, 1]), np.array([-1.0, 0]))
    for reach, second in {0: 3, 0.25: 2, 1: -1}.items():
        assert replace(split, reach=reach).logits(np.array([[3.0, 1]])).tolist() == [[4, second]]


def test_clustered_thresholds_cover_hard_classes_that_have_too_few_images_of_their_own():
    rng, is_hard = np.random.default_rng(0), np.arange(40) < 8

    def images(each):
        labels = np.arange(40).repeat(each)
        return rng.normal(size=len(labels)) + 2.5 * is_hard[labels], labels

    clusters = cluster_classes(*images(20), to_calibrate=np.full(40, 10))
    assert (np.array(clusters) == max(clusters)).tolist() == is_hard.tolist()
    (scores, labels), (later, truth) = images(10), images(200)
    thresholds = conformal.ClusteredCalibration(scores, labels, clusters).threshold(0.1)
    assert thresholds[0] == np.sort(scores[is_hard[labels]])[math.ceil(81 * 0.9) - 1]
    assert (later <= thresholds[truth])[is_hard[truth]].mean() > 0.82
    assert (later <= conformal.Calibration(scores).threshold(0.1))[is_hard[truth]].mean() < 0.65


def test_a_class_that_cannot_be_placed_takes_the_threshold_of_all_images():
    labels = np.array([0] * 30 + [1] * 30 + [2] * 2)
    scores = np.random.default_rng(0).normal(size=62) + 5 * labels
    assert cluster_classes(scores, labels, np.full(3, 100)) == [0, 1, UNPLACED]
    assert cluster_classes(scores, labels, np.full(3, 20)) == [UNPLACED] * 3
    assert cluster_classes(scores[-2:], labels[-2:], np.full(3, 100)) == [UNPLACED] * 3
    thresholds = conformal.ClusteredCalibration(scores, labels, [0, 1, UNPLACED]).threshold()
    assert thresholds[2] == conformal.Calibration(scores).threshold()
