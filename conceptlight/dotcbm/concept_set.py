"""Which class has which concept: a table matched to the data's classes, checked, and cut to the useful concepts."""

import hashlib
import logging
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from conceptlight.arrays import Array
from conceptlight.dotcbm.table_files import Table, loosely, unnumbered
from conceptlight.errors import InputError, did_you_mean, require_at_least, some_of
from conceptlight.parts.marks import part_named_in
from conceptlight.settings import harmless

log = logging.getLogger("conceptlight")

PRESENT = 0.5
"""From this value on, a class has a concept, and a model finds it."""


@dataclass(frozen=True)
class ConceptSetSettings:
    """The concepts, and which classes have them.

    Args:
        table: A CSV file with a row for each class and a column for each concept, or a JSON file that lists each
            class's concepts. By default, the dataset's own attributes, or concepts.csv in a folder of images.
        threshold: Turn values from here on into 1 and the others into 0. By default they are learnt as they are.
        min_classes: Drop the concepts that fewer classes have.
        parts: The part of each concept whose name does not contain it, or null for a concept with no place.
    """

    table: Path | None = harmless(None)
    threshold: float | None = None
    min_classes: int = 0
    parts: dict[str, str | None] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.threshold is not None and not 0 < self.threshold <= 1:
            raise InputError(f"concept_set.threshold must be above 0 and at most 1, not {self.threshold}.")
        require_at_least(0, {"concept_set.min_classes": self.min_classes})


@dataclass(frozen=True, eq=False)
class ConceptSet:
    """M concepts of C classes.

    Attributes:
        values: [C, M], from 0 to 1.
        parts: For each concept, the part of the object that it is about, if the data marks one.
    """

    names: list[str]
    values: Array
    parts: list[str | None]

    @property
    def present(self) -> Array:
        """bool [C, M]"""
        return self.values >= PRESENT

    def fingerprint(self) -> str:
        return hashlib.sha256(ascii((self.names, self.values.round(6).tolist(), self.parts)).encode()).hexdigest()


def concept_set(
    table: Table,
    source: str,
    settings: ConceptSetSettings,
    class_names: Sequence[str],
    left_out: Sequence[str] = (),
    parts: Mapping[str, Sequence[str]] | None = None,
) -> ConceptSet:
    """The table's rows in the order of `class_names`.

    Args:
        source: What to call the table in messages.
        left_out: Classes that the table may list although they are not used.
        parts: The parts that the data marks, each with its other names.
    """
    counts = Counter(map(loosely, table.concepts))
    if twice := [name for name in table.concepts if counts[loosely(name)] > 1]:
        raise InputError(f"{source} has the same concept more than once: {_quoted(twice)}. Rename or remove them.")
    values = table.values[_rows_of(class_names, table.classes, left_out, source)]
    if settings.threshold is not None:
        values = (values >= settings.threshold).astype(float)
    kept = np.flatnonzero((values >= PRESENT).sum(axis=0) >= settings.min_classes)
    if not len(kept):
        remedy = "Lower concept_set.min_classes." if table.concepts else "List some for each class."
        raise InputError(f"{source} has no concept that {max(settings.min_classes, 1)} or more classes have. {remedy}")
    if dropped := len(table.concepts) - len(kept):
        log.info("Dropped %d concepts that fewer than %d classes have.", dropped, settings.min_classes)

    part_of = _parts_of(table.concepts, parts or {}, settings.parts)
    chosen = ConceptSet([table.concepts[j] for j in kept], values[:, kept], [part_of[j] for j in kept])
    _warn_of_weak_spots(chosen, class_names, source)
    return chosen


def _rows_of(class_names: Sequence[str], listed: Sequence[str], left_out: Sequence[str], source: str) -> list[int]:
    """Each row goes to the class that it names most exactly. CUB's numbers, as in "001.", may be left off."""
    spellings: list[Callable[[str], str]] = [str, loosely, unnumbered]
    meanings: list[defaultdict[str, list[str]]] = [defaultdict(list) for _ in spellings]
    for name in dict.fromkeys([*class_names, *left_out]):
        for spell, meaning in zip(spellings, meanings, strict=True):
            meaning[spell(name)].append(name)

    rows: dict[str, int] = {}
    extra = []
    for row, name in enumerate(listed):
        matches = (meaning[spell(name)] for spell, meaning in zip(spellings, meanings, strict=True))
        if (match := next((names[0] for names in matches if len(names) == 1), None)) is None:
            extra.append(name)
        elif rows.setdefault(match, row) != row:
            raise InputError(f"{source} lists the class {match!r} twice. Keep one row.")
    missing = [name for name in class_names if name not in rows]
    if missing or extra:
        lines = [f"The classes of {source} do not match the data's."]
        lines += [f"Missing from the table: {_quoted(missing, 10)}."] * bool(missing)
        lines += [f"Extra, and not in the data: {_quoted(extra, 10)}."] * bool(extra)
        raise InputError("\n".join([*lines, "Give each class of the data one row, under its name."]))
    return [rows[name] for name in class_names]


def _parts_of(
    concepts: Sequence[str], parts: Mapping[str, Sequence[str]], given: Mapping[str, str | None]
) -> list[str | None]:
    part_of = {loosely(concept): part_named_in(concept, parts) for concept in concepts}
    spelt = {loosely(part): part for part in parts}
    for concept, part in given.items():
        part = part and spelt.get(loosely(part), part)
        if loosely(concept) not in part_of:
            raise InputError(f"concept_set.parts: there is no concept {concept!r}.{did_you_mean(concept, concepts)}")
        if part is not None and part not in parts:
            known = f"Its parts are {some_of(list(parts), 20)}." if parts else "It has no part labels: remove the map."
            raise InputError(f"concept_set.parts: the data marks no part {part!r}. {known}")
        part_of[loosely(concept)] = part
    return list(part_of.values())


def _warn_of_weak_spots(concepts: ConceptSet, class_names: Sequence[str], source: str) -> None:
    if unused := [concepts.names[j] for j in np.flatnonzero(~concepts.present.any(axis=0))]:
        log.warning(
            "%s: no class has %s, so the model cannot learn to see it. concept_set.min_classes 1 drops such concepts.",
            *(source, _quoted(unused)),
        )
    alike = defaultdict(list)
    for name, row in zip(class_names, concepts.values.tolist(), strict=True):
        alike[tuple(row)].append(name)
    if groups := [" = ".join(map(repr, names[:4])) for names in alike.values() if len(names) > 1]:
        log.warning(
            "%s: these classes have identical rows, so no concept tells them apart: %s. Add a concept that does.",
            *(source, some_of(groups)),
        )


def _quoted(names: Sequence[str], limit: int = 5) -> str:
    return some_of([repr(name) for name in names], limit)
