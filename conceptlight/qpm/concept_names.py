"""`model/concept_names.csv`, in which users name a MonoQPM's concepts."""

import re
from collections import Counter
from collections.abc import Mapping
from pathlib import Path

from conceptlight.errors import InputError, did_you_mean
from conceptlight.io.files import write_text
from conceptlight.io.tables import Table
from conceptlight.qpm.concept_tags import concept_tags
from conceptlight.qpm.concepts import ConceptSplit

_FILE = "concept_names.csv"


def write_blank(folder: Path, split: ConceptSplit) -> None:
    write_text(folder / _FILE, "concept,name\n" + "".join(f"{tag},\n" for tag in concept_tags(split)))


def read(folder: Path, split: ConceptSplit) -> dict[str, str]:
    """By tag. A split feature's own number may be named too, for the unsplit QPM."""
    if not (path := folder / _FILE).exists():
        return {}
    known, names = {*concept_tags(split), *map(str, range(len(split.inactive_value)))}, dict[str, str]()
    table = Table.read(path, "that file", {"concept": (), "name": ()})  # Further columns are the user's own.
    for line, cells in table.rows():
        concept, name = (" ".join(cells[column].split()) for column in table.columns)
        tag = re.sub(r"^(concept|feature) ?", "", concept.casefold())
        if tag not in known:
            hint = did_you_mean(tag, sorted(known)) or " report.html lists them."
            raise InputError(f"{path}, line {line}: there is no concept {concept!r}.{hint}")
        if name and names.setdefault(tag, name) != name:
            raise InputError(f"{path}, line {line}: {tag} is named twice. Remove one of its rows.")
    return names


def shown(split: ConceptSplit, names: Mapping[str, str], noun: str = "concept") -> list[str]:
    """A name for each concept. No two are the same, so they can be keys."""
    wanted = {tag: names.get(tag, f"{noun} {tag}") for tag in concept_tags(split)}
    counts = Counter(wanted.values())
    return [name if counts[name] == 1 else f"{name} ({tag})" for tag, name in wanted.items()]
