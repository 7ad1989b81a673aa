"""The tables in `model/` in which users give names, without training again."""

import csv
import io
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from conceptlight.errors import InputError, did_you_mean
from conceptlight.io.files import write_text
from conceptlight.io.tables import Table
from conceptlight.io.text import as_meant, no_formula, tidy_name


@dataclass(frozen=True)
class NameTable:
    """`<thing>_names.csv`, with the columns <thing> and name. Further columns are the user's own.

    Attributes:
        plain: Gives one spelling for all the ways in which a key may be typed or saved.
    """

    thing: str
    plain: Callable[[str], str]

    def write_blank(self, folder: Path, keys: Iterable[str]) -> None:
        rows = [[self.thing, "name"], *([no_formula(key), ""] for key in keys)]
        csv.writer(text := io.StringIO(), lineterminator="\n").writerows(rows)
        write_text(folder / f"{self.thing}_names.csv", text.getvalue())

    def read(self, folder: Path, keys: Collection[str]) -> dict[str, str]:
        """By key, the names that are filled in."""
        if not (path := folder / f"{self.thing}_names.csv").exists():
            return {}
        spellings, names = dict[str, list[str]](), dict[str, str]()
        for key in keys:
            spellings.setdefault(self.plain(key), []).append(key)
        table = Table.read(path, "that file", {self.thing: (), "name": ("display name",)})
        for line, cells in table.rows():
            typed, name = (as_meant(cells[column]) for column in table.columns)
            if not (name := " ".join(tidy_name(name).split())):
                continue
            found = [typed] if typed in keys else spellings.get(self.plain(typed), [])
            if len(found) != 1:
                hint = did_you_mean(typed, found or keys) or " report.html lists them."
                raise InputError(f"{path}, line {line}: there is no {self.thing} {typed!r}.{hint}")
            if names.setdefault(found[0], name) != name:
                raise InputError(f"{path}, line {line}: {found[0]} is named twice. Remove one of its rows.")
        return names

    def shown(self, folder: Path, keys: Sequence[str]) -> list[str]:
        """For each key its name, or else itself. No two are the same."""
        names = self.read(folder, set(keys))
        return made_unique([names.get(key, key) for key in keys], keys)


def plain_key(key: str, *nouns: str) -> str:
    """A spreadsheet drops a number's zeros, and people type a number with its noun.

    >>> plain_key("007"), plain_key(" Feature 3B", "concept", "feature")
    ('7', '3b')
    """
    key = " ".join(tidy_name(key).casefold().split())
    for noun in nouns:
        key = key.removeprefix(noun).lstrip()
    return key.lstrip("0") or "0" if key.isdecimal() else key


def made_unique(names: Sequence[str], keys: Sequence[str]) -> list[str]:
    """
    >>> made_unique(["wing", "wing", "tail"], ["3a", "3b", "4"])
    ['wing (3a)', 'wing (3b)', 'tail']
    """
    counts = Counter(names)
    return [
        name if counts[name] == 1 or name == key else f"{name} ({key})" for name, key in zip(names, keys, strict=True)
    ]


CLASSES = NameTable("class", plain_key)
