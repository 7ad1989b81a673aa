import numpy as np
import pytest
import torch
from sklearn.metrics import accuracy_score, log_loss

from conceptlight import metrics
from conceptlight.qpm.metrics import concept_metrics
from splitters import ConceptSplit


def random_split(rng, n_classes=9, n_features=6):
    assignment = rng.random((n_classes, n_features)).argsort(axis=1) < 3
    blocks = []
    for classes in assignment.T:
        n_concepts = rng.integers(1, 4)
        owns = np.eye(n_concepts, dtype=bool)[rng.integers(n_concepts, size=n_classes)]
        owns = (owns | (rng.random(owns.shape) < 0.2)) & classes[:, None]
        blocks.append(owns[:, owns.any(axis=0)])
    concept_feature = np.repeat(range(n_features), [block.shape[1] for block in blocks])
    return ConceptSplit(np.hstack(blocks), concept_feature, rng.uniform(-2, -0.5, n_features)), assignment


def equations_8_and_9(split, assignment, features):
    z = assignment @ features
    values = [
        features[d] if z[classes].max() == z[assignment[:, d]].max() else min(split.inactive_value[d], features[d])
        for d, classes in zip(split.concept_feature, split.concept_assignment.T, strict=True)
    ]
    return [
        sum(np.array(values)[owned & (split.concept_feature == d)].max() for d in np.flatnonzero(used))
        for owned, used in zip(split.concept_assignment, assignment, strict=True)
    ]


@pytest.mark.parametrize("seed", range(10))
def test_logits_equal_the_equations_also_with_ties_and_negative_features(seed):
    rng = np.random.default_rng(seed)
    split, assignment = random_split(rng)
    features = (2 * rng.normal(size=(40, 6))).round() / 2
    expected = [equations_8_and_9(split, assignment, row) for row in features]
    np.testing.assert_allclose(split.logits(features), expected, atol=1e-12)


@pytest.mark.parametrize("seed", range(10))
def test_no_logit_rises_and_the_top_one_is_untouched(seed):
    rng = np.random.default_rng(seed)
    split, assignment = random_split(rng)
    features = torch.tensor(rng.normal(size=(500, 6)), dtype=torch.float32)
    before, after = features @ torch.tensor(assignment).float().T, split.logits(features)
    assert (after <= before).all()
    assert (after < before).any()
    assert torch.equal(after.argmax(dim=1), before.argmax(dim=1))
    assert torch.equal(after.amax(dim=1), before.amax(dim=1))


def test_an_images_logits_do_not_depend_on_its_batch():
    rng = np.random.default_rng(0)
    split, _ = random_split(rng)
    features = 3 * rng.normal(size=(20, 6))
    np.testing.assert_allclose(split.logits(features), [split.logits(row[None])[0] for row in features], atol=1e-12)


def test_concept_metrics_by_hand():
    concepts = np.array([[1, 1, 1, 0], [0, 0, 0, 1], [0, 0, 0, 1], [0, 0, 1, 1]], bool).T
    split = ConceptSplit(concepts, np.array([0, 0, 0, 1]), np.zeros(2))
    origins = np.array(["a", "a", "b", "b"])
    assert concept_metrics(split, (origins[:, None] == origins) * 1.0, origins) == pytest.approx(
        {
            "concepts_per_feature": 2,
            "effective_concepts_per_feature": 1.5,
            "gt_concept_similarity": (1 / 3 + 1) / 2,
            "mixed_origin_features": 1,
        }
    )
    assert "gt_concept_similarity" not in concept_metrics(ConceptSplit.unsplit(np.eye(4)), np.ones((4, 4)))


def test_accuracy_is_micro_and_nll_is_scikit_learns():
    logits = torch.randn(50, 3, generator=torch.Generator().manual_seed(0), dtype=torch.float64)
    labels = torch.tensor([0] * 40 + [1] * 7 + [2] * 3)
    expected = {
        "accuracy": accuracy_score(labels, logits.argmax(dim=1)),
        "nll": log_loss(labels, logits.softmax(dim=1)),
    }
    measured = metrics.classification_metrics(logits, labels)
    assert {key: measured[key] for key in expected} == pytest.approx(expected)
