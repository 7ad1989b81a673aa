"""Joining the concepts whose classes are confused."""

import numpy as np
import pytest

from conceptlight.qpm.concepts import ConceptSplit
from splitters.joining import joined

# All four classes have feature 0, each with a concept of its own. Features 1 to 4 tell them apart.
OWNERS = [np.eye(4, dtype=bool), *np.eye(4, dtype=bool)[:, :, None]]


def images(*pairs):
    """For each (true class, top-1, count)."""
    labels, tops = (np.repeat([pair[place] for pair in pairs], [pair[2] for pair in pairs]) for place in (0, 1))
    return np.hstack([np.ones((len(tops), 1)), np.eye(4)[tops]]), labels


@pytest.mark.parametrize(
    ("mistakes", "expected"),
    [
        ([], [[0], [1], [2], [3]]),
        ([(0, 2, 2)], [[0], [1], [2], [3]]),
        ([(0, 2, 2), (2, 0, 1)], [[0, 2], [1], [3]]),
        ([(0, 1, 5), (3, 1, 5)], [[0, 1, 3], [2]]),
    ],
)
def test_concepts_join_once_their_classes_are_confused_often_enough(mistakes, expected):
    split = ConceptSplit.of_owners(OWNERS, np.zeros((1, 5)))
    found = joined(split, *images(*[(label, label, 100) for label in range(4)], *mistakes), rate=0.01)
    assert [each["classes"] for each in found.listed() if each["feature"] == 0] == expected


@pytest.mark.parametrize("seed", range(10))
def test_at_a_rate_of_0_no_image_loses_any_of_its_true_classs_logit(seed):
    rng = np.random.default_rng(seed)
    assignment = rng.random((12, 6)) < 0.6
    assignment[:, 0] = assignment[0] = True
    owners = [has[:, None] & (rng.integers(4, size=(12, 1)) == np.arange(4)) for has in assignment.T]
    features, labels = rng.normal(size=(6, 6)), rng.integers(12, size=6)
    split = ConceptSplit.of_owners([owns[:, owns.any(axis=0)] for owns in owners], features - 9)
    found, unsplit = joined(split, features, labels, 0), (features @ assignment.T)[range(6), labels]
    assert (split.logits(features)[range(6), labels] < unsplit - 1).any()
    np.testing.assert_allclose(found.logits(features)[range(6), labels], unsplit)
    assert (found.assignment == assignment).all()
