"""What a QPM's concepts and parts are called. A user's name comes first, then one that they were born with."""

from collections.abc import Sequence

import numpy as np

from conceptlight.naming.born import BornNames
from conceptlight.qpm.concept_tags import concept_tags
from conceptlight.qpm.concepts import ConceptSplit
from conceptlight.serving.name_tables import Names, made_unique
from conceptlight.serving.wording import Concept, Part, Wording


def named_concepts(
    split: ConceptSplit,
    users: Names,
    feature_parts: Sequence[int] | None = None,
    born: BornNames | None = None,
    noun: str = "concept",
) -> list[Concept]:
    """`feature_parts` is the part that each feature reads, if any. A split feature's number names all its concepts."""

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
