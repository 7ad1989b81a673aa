import itertools

import numpy as np
import pytest
from scipy.cluster.hierarchy import fcluster, linkage

from conceptlight import InputError
from splitters import WardSplitter


def case(seed):
    rng = np.random.default_rng(seed)
    assignment = rng.random((12, 5)) < np.array([0.9, 0.6, 0.4, 0.2, 0.0])
    return rng.normal(size=(12, 7)), rng.normal(size=(40, 5)), assignment


def split_of(weights, features, assignment, splits):
    return WardSplitter(weights, splits).split(None, None, None, features, assignment)


def concepts(split, feature):
    return {frozenset(np.flatnonzero(own)) for own in split.concept_assignment.T[split.concept_feature == feature]}


def variance(weights, clusters):
    return sum(((weights[list(each)] - weights[list(each)].mean(axis=0)) ** 2).sum() for each in clusters if each)


def partitions(weights, classes):
    """Ward's method written plainly: the partition into 1, 2, ... clusters."""
    steps = [{frozenset([label]) for label in classes} or {frozenset()}]
    while len(steps[-1]) > 1:
        merged = (steps[-1] - {a, b} | {a | b} for a, b in itertools.combinations(steps[-1], 2))
        steps.append(min(merged, key=lambda clusters: variance(weights, clusters)))
    return steps[::-1]


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("splits", [0, 0.4, 1, 2, 50])
def test_the_cuts_are_the_papers_greedy_ones_and_scipys(seed, splits):
    weights, features, assignment = case(seed)
    remaining = [partitions(weights, np.flatnonzero(own)) for own in assignment.T]
    for _ in range(round(5 * splits)):
        if divisible := [steps for steps in remaining if len(steps) > 1]:
            max(divisible, key=lambda steps: variance(weights, steps[0]) - variance(weights, steps[1])).pop(0)
    split = split_of(weights, features, assignment, splits)
    assert [concepts(split, feature) for feature in range(5)] == [steps[0] for steps in remaining]

    classes = np.flatnonzero(assignment[:, 0])
    clusters = fcluster(linkage(weights[classes], "ward"), len(concepts(split, 0)), "maxclust")
    assert concepts(split, 0) == {frozenset(classes[clusters == each]) for each in clusters}
    assert (split.logits(features).argmax(axis=1) == (features @ assignment.T).argmax(axis=1)).all()


def test_weights_of_other_classes_are_refused():
    weights, features, assignment = case(0)
    with pytest.raises(InputError, match="dense_weights"):
        split_of(weights[1:], features, assignment, 1)
