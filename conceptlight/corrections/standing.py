"""What the rounds of corrections say of parts and concepts, taken together. A later round wins."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from conceptlight.corrections.lineage import Ancestor, Lineage
from conceptlight.corrections.rounds import Round
from conceptlight.errors import InputError, did_you_mean
from conceptlight.serving.name_tables import CLASSES, CONCEPTS, PARTS, Names, NameTable


class Ban(NamedTuple):
    """Of a QPM's part, or with `classes` of the concept that those have.

    Attributes:
        feature: The concept's, in the model of `run`.
    """

    part: int | None
    classes: list[str]
    feature: int | None
    run: Path


@dataclass
class Standing:
    """By the keys of the last run's model.

    Attributes:
        names: An empty one takes an earlier name away.
        gone: The names of concepts that this model no longer has.
    """

    names: Names = field(default_factory=Names)
    banned_parts: set[str] = field(default_factory=set)
    banned_concepts: set[str] = field(default_factory=set)
    bans: list[Ban] = field(default_factory=list)
    gone: list[str] = field(default_factory=list)


def class_names(rounds: Sequence[Round], classes: Collection[str], source: str) -> dict[str, str]:
    typed = (pair for each in rounds for pair in each.class_names.items())
    return {_key(CLASSES, key, classes, f"{source}, class_names"): name for key, name in typed}


def not_from(rounds: Sequence[Round], names: Names) -> Names:
    """Those of a model's names that were typed into its tables. The others go when their corrections do."""

    def own(table: dict[str, str], key: str) -> dict[str, str]:
        given = {name for each in rounds for name in getattr(each, key).values()}
        return {thing: name for thing, name in table.items() if name not in given}

    return Names(
        own(names.classes, "class_names"), own(names.parts, "part_names"), own(names.concepts, "concept_names")
    )


def by_names(rounds: Sequence[Round], concepts: Collection[str], parts: Collection[str], source: str) -> Standing:
    """For a DOT-CBM, whose keys are the words of its concept table in every run."""
    found = Standing()
    for each in rounds:
        for table, keys, typed_names, typed_bans, names, banned in (
            (PARTS, parts, each.part_names, each.banned_parts, found.names.parts, found.banned_parts),
            (CONCEPTS, concepts, each.concept_names, each.banned_concepts, found.names.concepts, found.banned_concepts),
        ):
            names |= {_key(table, key, keys, source): name for key, name in typed_names.items()}
            banned |= {_key(table, key, keys, source) for key in typed_bans}
    return found


def by_numbers(rounds: Sequence[Round], lineage: Lineage, source: str) -> Standing:
    """For a QPM, whose numbers hold within one run. `lineage` is that of the last round's."""
    found = Standing()
    for each in (each for each in rounds if each.is_about_concepts):
        concepts, where = _concepts_of(each, lineage, source), f"{source}, for {each.run}"
        assert each.run is not None
        parts = {str(own.part) for own in concepts.values() if own.part is not None}
        for key, name in each.part_names.items():
            if (key := _key(PARTS, key, parts, where)) and each.model in lineage.other_parts:
                found.gone.append(name)
            else:
                found.names.parts[key] = name
        for key in (_key(PARTS, key, parts, where) for key in each.banned_parts):
            found.banned_parts.add(key)
            found.bans.append(Ban(int(key), [], None, each.run))
        # The name of a whole feature gives way to that of one of its concepts.
        for key, name in sorted(each.concept_names.items(), key=lambda pair: not CONCEPTS.plain(pair[0]).isdecimal()):
            now = [tag for own in _meant(key, concepts, where) for tag in own.now]
            found.names.concepts.update(dict.fromkeys(now, name))
            found.gone += [name] * (not now)
        for own in (own for key in each.banned_concepts for own in _meant(key, concepts, where)):
            found.banned_concepts.update(own.now)
            found.bans.append(Ban(own.part, own.classes, own.feature, each.run))
        if each.model in lineage.other_parts and parts and (each.banned_parts or each.banned_concepts):
            raise InputError(f"{where}: the parts have been found anew since that run. Remove its bans, and ban again.")
    return found


def _concepts_of(given: Round, lineage: Lineage, source: str) -> Mapping[str, Ancestor]:
    if given.run is None:
        raise InputError(f"{source} has parts or concepts by number, but does not say of which run. Add `run: RUN`.")
    if given.model is None or given.model not in lineage.concepts:
        raise InputError(
            f"{source} corrects parts or concepts of {given.run}, which is not a run that led to the last one. Its "
            "numbers would mean other concepts here. Remove that round, or make it the last."
        )
    return lineage.concepts[given.model]


def _meant(typed: str, concepts: Mapping[str, Ancestor], where: str) -> Iterator[Ancestor]:
    """A split feature's own number stands for all its concepts."""
    key = _key(CONCEPTS, typed, {*concepts, *(str(each.feature) for each in concepts.values())}, where)
    return (each for tag, each in concepts.items() if key in (tag, str(each.feature)))


def _key(table: NameTable, typed: str, keys: Collection[str], where: str) -> str:
    if len(found := table.meant(typed, keys)) != 1:
        hint = did_you_mean(typed, found or keys) or " inspect and report.html list them."
        raise InputError(f"{where}: there is no {table.thing} {typed!r:.80}.{hint}")
    return found[0]
