"""Keeping the concepts that a person has named, when a refit splits their features anew."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from conceptlight.arrays import Array
from conceptlight.qpm.concepts import ConceptSplit
from splitters.base import Splitter


@dataclass(eq=False)
class KeepingSplitter(Splitter):
    """Another splitter's concepts, but for the features in `owners`, which has bool [C, its concepts] for each."""

    splitter: Splitter
    owners: Mapping[int, Array]

    def __post_init__(self) -> None:
        self.name = self.splitter.name

    def split(self, *given: Any, **named: Any) -> ConceptSplit:
        return kept(self.splitter.split(*given, **named), self.owners)

    def split_by_part(self, *given: Any, **named: Any) -> ConceptSplit:
        return kept(self.splitter.split_by_part(*given, **named), self.owners)


def kept(split: ConceptSplit, owners: Mapping[int, Array]) -> ConceptSplit:
    """The classes that are new to a split feature make a concept of their own, since no name is known to fit them."""
    columns, details = [], dict(split.details)
    for feature, has in enumerate(split.assignment.T):
        owns = split.concept_assignment[:, split.concept_feature == feature]
        if feature in owners:
            old = owners[feature] & has[:, None]
            wanted = np.column_stack([old, has & ~old.any(axis=1)]) if old.shape[1] > 1 else has[:, None]
            wanted = wanted[:, wanted.any(axis=0)]
            if sorted(wanted.T.tolist()) != sorted(owns.T.tolist()):
                owns = wanted
                details.pop(feature, None)  # They tell of the other split.
        columns.append(owns)
    features = np.repeat(np.arange(len(columns)), [owns.shape[1] for owns in columns])
    return replace(split, concept_assignment=np.hstack(columns), concept_feature=features, details=details)
