"""What a MonoQPM's concepts are called until a user names them."""

from string import ascii_lowercase

import numpy as np

from conceptlight.qpm.concepts import ConceptSplit


def letter(index: int) -> str:
    """
    >>> letter(0), letter(25), letter(26)
    ('a', 'z', 'aa')
    """
    rounds, rest = divmod(index, len(ascii_lowercase))
    return (letter(rounds - 1) if rounds else "") + ascii_lowercase[rest]


def places(split: ConceptSplit) -> list[int]:
    """Each concept's index among those of its feature."""
    features = split.concept_feature
    return [int(np.count_nonzero(features[:concept] == feature)) for concept, feature in enumerate(features)]


def concept_tags(split: ConceptSplit) -> list[str]:
    """Such as "3b" for the second concept of feature 3, and "3" if the feature is a single concept."""
    counts = np.bincount(split.concept_feature)
    return [
        f"{feature}{letter(place) if counts[feature] > 1 else ''}"
        for feature, place in zip(split.concept_feature, places(split), strict=True)
    ]
