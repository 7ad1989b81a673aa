"""What became of the concepts of the runs that led up to a QPM, so that corrections of those still find them."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
from scipy.optimize import linear_sum_assignment

from conceptlight.arrays import Array, row_cosines
from conceptlight.errors import InputError
from conceptlight.io.files import write_json
from conceptlight.io.own_files import sha256
from conceptlight.runs.run_state import read_state
from conceptlight.serving.wording import Concept

_FILE = "study/lineage.json"
_SAME_FEATURE = 0.7  # The correlation of its values.
_SAME_CLASSES = 0.5  # Over this share of its classes must have had the old concept.


def id_of(run: Path) -> str | None:
    """Of the run's model, if it has one. Two models differ in their calibration images' features, or in their names."""
    if not (features := sha256(run / "model" / "calibration.safetensors")):
        return None
    return hashlib.sha256(f"{features} {read_state(run).settings.get('corrections')}".encode()).hexdigest()[:8]


@dataclass(frozen=True)
class Ancestor:
    """A concept of some run. `now` are the tags of the concepts that it has become."""

    feature: int
    part: int | None
    classes: list[str]
    now: list[str]


class Generation(NamedTuple):
    """A QPM's concepts, and its `features` [N, K] on the training images that it shares with another."""

    concepts: Sequence[Concept]
    class_names: Sequence[str]
    features: Array


@dataclass(frozen=True)
class Lineage:
    """By a model's id and then by tag. In the runs of `other_parts`, the parts' numbers meant other parts."""

    concepts: Mapping[str, Mapping[str, Ancestor]] = field(default_factory=dict)
    other_parts: Sequence[str] = ()

    @classmethod
    def of(cls, run: Path, concepts: Sequence[Concept], class_names: Sequence[str]) -> Self:
        """With the run's own concepts."""
        try:
            stored = json.loads((run / _FILE).read_bytes()) if (run / _FILE).exists() else asdict(cls())
            earlier = {
                model: {tag: Ancestor(**each) for tag, each in own.items()} for model, own in stored["concepts"].items()
            }
        except (OSError, ValueError, LookupError, TypeError) as error:
            raise InputError(f"{run / _FILE} is damaged. Restore it, or refit the run before it.") from error
        own = {
            wording.tag: Ancestor(
                feature, wording.part and wording.part.number, [class_names[each] for each in classes], [wording.tag]
            )
            for _, feature, classes, wording in concepts
        }
        return cls(earlier | {str(id_of(run)): own}, stored["other_parts"])

    def then(self, successors: Mapping[str, Sequence[str]], keeps_parts: bool) -> Self:
        """For the next run."""

        def later(concept: Ancestor) -> Ancestor:
            return replace(concept, now=sorted({tag for each in concept.now for tag in successors[each]}))

        concepts = {model: {tag: later(each) for tag, each in own.items()} for model, own in self.concepts.items()}
        return type(self)(concepts, self.other_parts if keeps_parts else [*concepts])

    def write(self, run: Path) -> None:
        write_json(run / _FILE, asdict(self))


def successors(old: Generation, new: Generation, keeps_parts: bool) -> dict[str, list[str]]:
    """For each old tag, the new concepts that are the same: on its part, firing alike, and mostly of its classes.

    Where a feature is now split otherwise, a concept lives on in each piece that lies mostly within it.
    """
    found: dict[str, list[str]] = {each.wording.tag: [] for each in old.concepts}
    if len(old.features) < 2:
        return found
    n_old, both = old.features.shape[1], np.hstack([old.features, new.features]).astype(float)
    alike = row_cosines((both - both.mean(axis=0)).T)[:n_old, n_old:]
    if keeps_parts:
        theirs, ours = ({c.feature: c.wording.part and c.wording.part.number for c in g.concepts} for g in (old, new))
        alike = alike * np.array([[theirs[i] == ours[j] for j in sorted(ours)] for i in sorted(theirs)])
    became = {i: j for i, j in zip(*linear_sum_assignment(-alike), strict=True) if alike[i, j] >= _SAME_FEATURE}
    shared = set(old.class_names) & set(new.class_names)
    for before in old.concepts:
        had = {old.class_names[label] for label in before.classes} & shared
        for after in (each for each in new.concepts if each.feature == became.get(before.feature)):
            has = {new.class_names[label] for label in after.classes} & shared
            if len(had & has) > _SAME_CLASSES * len(has):
                found[before.wording.tag].append(after.wording.tag)
    return found
