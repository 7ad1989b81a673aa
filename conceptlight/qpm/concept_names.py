"""`model/concept_names.csv`, in which users name a MonoQPM's concepts."""

import csv
import io
import re
from collections import Counter
from collections.abc import Mapping
from pathlib import Path

from conceptlight.errors import InputError, did_you_mean
from conceptlight.io.files import read_spreadsheet_text, write_text
from conceptlight.qpm.concept_tags import concept_tags
from conceptlight.qpm.concepts import ConceptSplit

_FILE = "concept_names.csv"
_LAYOUT = "It needs the header concept,name and rows such as 3b,red wing."


def write_blank(folder: Path, split: ConceptSplit) -> None:
    write_text(folder / _FILE, "concept,name\n" + "".join(f"{tag},\n" for tag in concept_tags(split)))


def read(folder: Path, split: ConceptSplit) -> dict[str, str]:
    """By tag. A split feature's own number may be named too, for the unsplit QPM."""
    if not (path := folder / _FILE).exists():
        return {}
    known, names = {*concept_tags(split), *map(str, range(len(split.inactive_value)))}, dict[str, str]()
    for line, concept, name in _rows(path):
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


def _rows(path: Path) -> list[tuple[int, str, str]]:
    """The line, concept and name of each row under the header. Further columns are the user's own."""
    text = read_spreadsheet_text(path, "that file")
    for delimiter in ",;\t":
        reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True, strict=True)
        try:
            rows = [(reader.line_num, [" ".join(cell.split()) for cell in cells]) for cells in reader]
        except csv.Error:
            continue
        for start, (_, cells) in enumerate(rows):
            if {"concept", "name"} <= set(header := [cell.casefold() for cell in cells]):
                return [_row(path, line, own, header) for line, own in rows[start + 1 :] if any(own)]
    if text.strip():
        raise InputError(f"{path} is not a table of names, or a quote in it is left open. {_LAYOUT}")
    return []


def _row(path: Path, line: int, cells: list[str], header: list[str]) -> tuple[int, str, str]:
    if any(cells[len(header) :]):
        raise InputError(f"{path}, line {line} has more cells than the header. Put a name with a comma in quotes.")
    row = dict(zip(header, cells, strict=False))
    return line, row.get("concept", ""), row.get("name", "")
