"""What a QPM's concepts and parts are called. A user's name comes first, then one that they were born with."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import numpy as np

from conceptlight.naming.born import BornNames
from conceptlight.qpm.concept_tags import concept_tags
from conceptlight.qpm.concepts import ConceptSplit
from conceptlight.serving.name_tables import NameTable, made_unique, plain_key
from conceptlight.serving.wording import Concept, Part, Wording

_CONCEPTS = NameTable("concept", lambda key: plain_key(key, "concept", "feature"))
_PARTS = NameTable("part", lambda key: plain_key(key, "part"))


@dataclass(frozen=True)
class UsersNames:
    """By a concept's tag, and by a part's number. A split feature's own number names all its concepts."""

    concepts: Mapping[str, str] = field(default_factory=dict)
    parts: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def read(cls, folder: Path, split: ConceptSplit, feature_parts: Sequence[int] | None) -> Self:
        tags = {*concept_tags(split), *map(str, range(len(split.inactive_value)))}
        return cls(_CONCEPTS.read(folder, tags), _PARTS.read(folder, set(map(str, feature_parts or ()))))


def write_blank(folder: Path, split: ConceptSplit, feature_parts: Sequence[int] | None) -> None:
    _CONCEPTS.write_blank(folder, concept_tags(split))
    if feature_parts:
        _PARTS.write_blank(folder, map(str, sorted(set(feature_parts))))


def named_concepts(
    split: ConceptSplit,
    users: UsersNames,
    feature_parts: Sequence[int] | None = None,
    born: BornNames | None = None,
    noun: str = "concept",
) -> list[Concept]:
    """`feature_parts` is the part that each feature reads, if the backbone has parts."""

    def part_of(number: int) -> Part:
        if str(number) not in users.parts and born and born.parts[number]:
            return Part(number, born.parts[number], born.model)
        return Part(number, users.parts.get(str(number)))

    def wording(feature: int, tag: str) -> Wording:
        part, letter = part_of(feature_parts[feature]) if feature_parts else None, tag.removeprefix(str(feature))
        if own := users.concepts.get(tag) or users.concepts.get(str(feature)):
            return Wording(own, "", tag, part)
        if not (feature_parts and part):
            return Wording(f"{noun} {feature}", letter, tag)
        if born and (look := born.looks[feature]):
            return Wording(f"{look} {part.title}", "", tag, part, look, born.model, born.correlations[feature])
        place = feature_parts[: feature + 1].count(part.number)
        return Wording(f"{part.title}, look {place}", letter, tag, part, None, part.model_labelled_by)

    features, tags = split.concept_feature.tolist(), concept_tags(split)
    wordings = list(map(wording, features, tags))
    names = made_unique([each.stem + each.letter for each in wordings], tags)
    owners = (np.flatnonzero(column).tolist() for column in split.concept_assignment.T)
    return list(map(Concept, names, features, owners, wordings))
