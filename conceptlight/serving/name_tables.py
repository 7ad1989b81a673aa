"""The tables in `model/` in which users give names, without training again."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from conceptlight.errors import InputError, did_you_mean
from conceptlight.io.files import for_a_spreadsheet, write_bytes
from conceptlight.io.tables import Table
from conceptlight.io.text import as_meant, no_formula, tidy_name


@dataclass(frozen=True)
class Names:
    """What a user calls the things of a model, by their keys in its tables."""

    classes: dict[str, str] = field(default_factory=dict)
    parts: dict[str, str] = field(default_factory=dict)
    concepts: dict[str, str] = field(default_factory=dict)

    def under(self, others: "Names") -> "Names":
        """With the `others` laid over them. An empty name among those takes one away."""
        merged = (ours | theirs for ours, theirs in zip(vars(self).values(), vars(others).values(), strict=True))
        return Names(*({key: name for key, name in each.items() if name} for each in merged))


@dataclass(frozen=True)
class NameTable:
    """`<thing>_names.csv`, with the columns <thing> and name. Further columns are the user's own.

    Attributes:
        plain: Gives one spelling for all the ways in which a key may be typed or saved.
    """

    thing: str
    plain: Callable[[str], str]

    def write(self, folder: Path, keys: Iterable[str], names: Mapping[str, str]) -> None:
        rows = [[self.thing, "name"], *([no_formula(key), no_formula(names.get(key, ""))] for key in keys)]
        write_bytes(folder / f"{self.thing}_names.csv", for_a_spreadsheet(rows))

    def meant(self, typed: str, keys: Collection[str]) -> list[str]:
        """The keys that a person may have meant."""
        plain = self.plain(typed)
        return [typed] if typed in keys else [key for key in keys if self.plain(key) == plain]

    def read(self, folder: Path, keys: Collection[str]) -> dict[str, str]:
        """By key, the names that are filled in."""
        if not (path := folder / f"{self.thing}_names.csv").exists():
            return {}
        names = dict[str, str]()
        table = Table.read(path, "that file", {self.thing: (), "name": ("display name",)})
        for line, cells in table.rows():
            typed, name = (as_meant(cells[column]) for column in table.columns)
            if not (name := " ".join(tidy_name(name).split())):
                continue
            if len(found := self.meant(typed, keys)) != 1:
                hint = did_you_mean(typed, found or keys) or " report.html lists them."
                raise InputError(f"{path}, line {line}: there is no {self.thing} {typed!r}.{hint}")
            if names.setdefault(found[0], name) != name:
                raise InputError(f"{path}, line {line}: {found[0]} is named twice. Remove one of its rows.")
        return names

    def shown(self, folder: Path, keys: Sequence[str]) -> list[str]:
        return shown(keys, self.read(folder, set(keys)))


def shown(keys: Sequence[str], names: Mapping[str, str]) -> list[str]:
    """For each key its name, or else itself. No two are the same."""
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
PARTS = NameTable("part", lambda key: plain_key(key, "part"))
CONCEPTS = NameTable("concept", lambda key: plain_key(key, "concept", "feature"))
