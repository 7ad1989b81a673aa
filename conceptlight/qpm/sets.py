"""A QPM's scores, and how far its splits reach its logits."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial

import torch

from conceptlight.arrays import Array, to_numpy
from conceptlight.conformal.fitting import Variant, fit_split
from conceptlight.conformal.hierarchy import Hierarchy
from conceptlight.conformal.nonconformity import HIERARCHICAL, LOGIT_SCORES, Outputs, Score
from conceptlight.conformal.tuning import Tuning, Unseen
from conceptlight.qpm.concepts import ConceptSplit


def hierarchy_of(split: ConceptSplit) -> Hierarchy:
    return Hierarchy((each["feature"], each["classes"]) for each in split.listed())


def scores_of(split: ConceptSplit, is_rectified: bool) -> Mapping[str, Score]:
    """Only a CHiQPM, whose features are rectified, has a hierarchy."""
    if not is_rectified:
        return LOGIT_SCORES
    return {**LOGIT_SCORES, HIERARCHICAL: partial(_hierarchical, split, hierarchy_of(split))}


def _hierarchical(split: ConceptSplit, hierarchy: Hierarchy, outputs: Outputs, noise: Array) -> Array:
    activations = split.activations(torch.as_tensor(outputs.features))
    return hierarchy.scores(to_numpy(activations), to_numpy(outputs.logits))


@dataclass(frozen=True, eq=False)
class SplitFitter:
    """Gives every split of one QPM the same care.

    Attributes:
        whole: The QPM's own tuning. Its reach is that of a split which nothing can judge.
        unseen: What that was fitted on, if it was.
        to_calibrate: As in `fit_tuning`.
    """

    whole: Tuning
    unseen: Unseen | None
    to_calibrate: Array
    is_rectified: bool

    def __call__(self, split: ConceptSplit) -> Tuning:
        def at(reach: float) -> Variant:
            reaching = replace(split, reach=reach)
            return reaching.logits, scores_of(reaching, self.is_rectified)

        return self.whole if self.unseen is None else fit_split(self.unseen, at, self.whole, self.to_calibrate)
