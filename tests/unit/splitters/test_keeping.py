import numpy as np

from conceptlight.qpm.concepts import ConceptSplit
from splitters.keeping import kept


def owners(*groups):
    return np.array([[name in group for group in groups] for name in "abcde"])


def test_named_concepts_stay_and_new_classes_get_their_own():
    split = ConceptSplit.of_owners([owners("abce"), owners("ab", "d"), owners("a", "e")], np.zeros((1, 3)))
    found = kept(split, {0: owners("ab", "c", "d"), 1: owners("ab")})
    assert found.concept_feature.tolist() == [0, 0, 0, 1, 2, 2]
    assert np.array_equal(found.concept_assignment, owners("ab", "c", "e", "abd", "a", "e"))
