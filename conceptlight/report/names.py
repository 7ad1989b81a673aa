"""What models and concepts are called in figures and tables."""

from collections.abc import Sequence
from string import ascii_lowercase

import numpy as np

from conceptlight.qpm.concepts import ConceptSplit

SUMMARY_FIGURES = (
    "set_sizes",
    "ward_sweep",
    "temperature",
    "feature_origin",
    "confusion",
    "classes",
    "class_concepts",
    "confused_pair",
)
_TITLES = {"dense": "Dense", "qpm": "QPM", "monoqpm": "MonoQPM", "probe": "Probe", "dotcbm": "DOT-CBM"}


def model_title(name: str) -> str:
    """The display name of the model before the slash in a metric's key.

    >>> model_title("monoqpm"), model_title("ward2"), model_title("kmeans")
    ('MonoQPM', 'Ward 2', 'kmeans')
    """
    if name.startswith("ward") and (splits := name.removeprefix("ward")).isdigit():
        return f"Ward {splits}"
    return _TITLES.get(name, name)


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


def short_names(split: ConceptSplit, names: Sequence[str]) -> list[str]:
    """A concept's tag, unless the user has named it."""
    return [tag if name == f"concept {tag}" else name for tag, name in zip(concept_tags(split), names, strict=True)]


def counted(count: int, noun: str) -> str:
    """
    >>> counted(1, "class"), counted(1200, "class"), counted(2, "image")
    ('1 class', '1,200 classes', '2 images')
    """
    return f"{count:,} {noun}" + ("" if count == 1 else "es" if noun.endswith("s") else "s")
