"""Which class has which concept: a table matched to the data's classes, checked, and cut to the useful concepts."""

import hashlib
import logging
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from conceptlight.arrays import Array
from conceptlight.dotcbm.class_rows import rows_of
from conceptlight.dotcbm.part_words import with_common_parts
from conceptlight.dotcbm.table_files import Table, loosely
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
        table: A CSV file with a row for each class and a column for each concept, a JSON file that lists each class's
            concepts, or a plain list of concepts. By default, the dataset's own attributes, or concepts.csv in a
            folder of images.
        per_image: A table of some or all images' own concepts, or CUB's image_attribute_labels.txt.
        threshold: Turn values from here on into 1 and the others into 0. By default they are learnt as they are.
        min_classes: Drop the concepts that fewer classes have.
        parts: The part of each concept whose name does not contain it, or null for a concept about no part.
    """

    table: Path | None = harmless(None)
    per_image: Path | None = harmless(None)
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
        parts: For each concept, the part of the object that it is about, if one is known.
        labelled_by: The model whose scores gave the values.
    """

    names: list[str]
    values: Array
    parts: list[str | None]
    labelled_by: str | None = None

    @property
    def present(self) -> Array:
        """bool [C, M]"""
        return self.values >= PRESENT

    def fingerprint(self) -> str:
        return hashlib.sha256(ascii((self.names, self.values.round(6).tolist(), self.parts)).encode()).hexdigest()


def of_the_classes(
    table: Table,
    source: str,
    class_names: Sequence[str],
    left_out: Sequence[str] = (),
    other_names: Mapping[str, Sequence[str]] | None = None,
) -> Table:
    """The table's rows in the order of `class_names`. `source` is what to call it in messages."""
    counts = Counter(map(loosely, table.concepts))
    if twice := [name for name in table.concepts if counts[loosely(name)] > 1]:
        raise InputError(f"{source} has the same concept more than once: {_quoted(twice)}. Rename or remove them.")
    rows = rows_of(class_names, table.classes, left_out, other_names or {}, source)
    return Table(list(class_names), table.concepts, table.values[rows])


def concept_set(
    table: Table,
    source: str,
    settings: ConceptSetSettings,
    parts: Mapping[str, Sequence[str]],
    *,
    finds_words: bool = False,
) -> ConceptSet:
    """The useful concepts of a table that has the data's classes.

    Args:
        parts: The parts that the data marks, each with its other names.
        finds_words: A part need not be marked, since it can be found by its name.
    """
    values = table.values if settings.threshold is None else (table.values >= settings.threshold).astype(float)
    kept = np.flatnonzero((values >= PRESENT).sum(axis=0) >= settings.min_classes)
    if not len(kept):
        remedy = "Lower concept_set.min_classes." if table.concepts else "List some for each class."
        raise InputError(f"{source} has no concept that {max(settings.min_classes, 1)} or more classes have. {remedy}")
    if dropped := len(table.concepts) - len(kept):
        log.info("Dropped %d concepts that fewer than %d classes have.", dropped, settings.min_classes)

    part_of = parts_of(table.concepts, parts, settings.parts, finds_words)
    chosen = ConceptSet([table.concepts[j] for j in kept], values[:, kept], [part_of[j] for j in kept])
    _warn_of_weak_spots(chosen, table.classes, source, has_own_labels=settings.per_image is not None)
    return chosen


def parts_of(
    concepts: Sequence[str], marked: Mapping[str, Sequence[str]], given: Mapping[str, str | None], finds_words: bool
) -> list[str | None]:
    parts = with_common_parts(marked) if finds_words else marked
    part_of = {loosely(concept): part_named_in(concept, parts) for concept in concepts}
    spelt = {loosely(name): part for part, others in parts.items() for name in (*others, part)}
    for concept, part in given.items():
        part = spelt.get(loosely(part), part.strip()) if part and part.strip() else None
        if loosely(concept) not in part_of:
            raise InputError(f"concept_set.parts: there is no concept {concept!r}.{did_you_mean(concept, concepts)}")
        if part is not None and part not in parts and not finds_words:
            known = f"Its parts are {some_of(list(parts), 20)}." if parts else "It has no part labels: remove the map."
            raise InputError(f"concept_set.parts: the data marks no part {part!r}. {known}")
        part_of[loosely(concept)] = part
    return list(part_of.values())


def _warn_of_weak_spots(concepts: ConceptSet, class_names: Sequence[str], source: str, has_own_labels: bool) -> None:
    is_learnt = concepts.values.any(axis=0) if has_own_labels else concepts.present.any(axis=0)
    if unused := [concepts.names[j] for j in np.flatnonzero(~is_learnt)]:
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
