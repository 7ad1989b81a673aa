"""A file of corrections: a YAML document for each round. `docs/how-to/correct-and-refit.md` gives the format.

It is read from YAML's nodes, so that a class named `no` or `007` stays text, and every mistake has a line number.
"""

import json
import math
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from conceptlight.errors import InputError, did_you_mean
from conceptlight.io.table_rows import read_text
from conceptlight.io.text import tidy_name
from conceptlight.parts.marks import Point

MOST_BYTES = 5_000_000
MOST_NAME_CHARACTERS = 200

_DEEPEST = 4
_HEADING = "# Corrections for conceptlight. To train with them: conceptlight fit --corrections THIS_FILE"
_TRUTHS = {"true": True, "yes": True, "false": False, "no": False}


@dataclass
class Round:
    """The corrections that were made while looking at one run. Images go by their paths from the data's root.

    Attributes:
        run: Whose parts and concepts the numbers are. The first round may be from before any run.
        model: The `lineage.id_of` that run, which tells it from a later one in the same folder.
        test_images_seen: Whether their mistakes were looked at. None if the file does not say.
        keypoints: For each image, its visible parts' pixels.
    """

    run: Path | None = field(default=None, compare=False)  # One folder has many spellings.
    model: str | None = None
    test_images_seen: bool | None = None
    class_names: dict[str, str] = field(default_factory=dict)
    part_names: dict[str, str] = field(default_factory=dict)
    concept_names: dict[str, str] = field(default_factory=dict)
    banned_parts: list[str] = field(default_factory=list)
    banned_concepts: list[str] = field(default_factory=list)
    relabel: dict[str, str] = field(default_factory=dict)
    exclude: list[str] = field(default_factory=list)
    keypoints: dict[str, dict[str, Point]] = field(default_factory=dict)

    def entries(self) -> dict[str, Any]:
        """The corrections themselves, under their keys."""
        return {key: own for key, own in vars(self).items() if own and isinstance(own, dict | list)}

    @property
    def changes_training(self) -> bool:
        return any(not key.endswith("_names") for key in self.entries())

    @property
    def is_about_concepts(self) -> bool:
        return bool(self.part_names or self.concept_names or self.banned_parts or self.banned_concepts)


class Entry(NamedTuple):
    """One correction: the `item` under a `key` of the round of a `model`. `value` is JSON, and null for a ban."""

    model: str | None
    key: str
    item: str
    value: str


def entries_of(rounds: Sequence[Round]) -> list[Entry]:
    return [
        Entry(each.model, key, item, json.dumps(own[item] if isinstance(own, dict) else None))
        for each in rounds
        for key, own in each.entries().items()
        for item in own
    ]


def read_rounds(path: Path) -> list[Round]:
    text = read_text(path, "--corrections", MOST_BYTES)
    try:
        _refuse_excess(text, path)
        nodes = [*yaml.compose_all(text, yaml.BaseLoader)]
    except yaml.MarkedYAMLError as error:
        line = getattr(error.problem_mark, "line", 0) + 1
        remedy = "Indent with spaces, and put quotes around a name that has a colon or starts with a sign."
        raise InputError(f"{path}, line {line} is not valid YAML ({error.problem}). {remedy}") from error
    except yaml.YAMLError as error:
        raise InputError(f"{path} is not a text file. Save the corrections as plain text.") from error
    return [_Reader(path).round(node) for node in nodes if node.value != ""]


def as_text(rounds: Sequence[Round], folder: Path, before: str = "") -> str:
    """For a file in `folder`. The comments of its text `before` move to the top."""
    documents = []
    for each in rounds:
        run = each.run and _path_from(folder, each.run)
        about = {"run": run, "model": each.model, "test_images_seen": each.test_images_seen}
        documents.append({key: value for key, value in about.items() if value is not None} | each.entries())
    body = yaml.dump_all(documents, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=math.inf)
    return "\n".join([*dict.fromkeys([_HEADING, *_comments(before)]), body])


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True


_Dumper.add_representer(tuple, lambda dumper, point: dumper.represent_sequence("tag:yaml.org,2002:seq", point, True))


def _path_from(folder: Path, run: Path) -> str:
    is_on_the_drive = run.absolute().drive == folder.absolute().drive
    return Path(os.path.relpath(run.resolve(), folder.resolve()) if is_on_the_drive else run.absolute()).as_posix()


def _comments(text: str) -> Iterator[str]:
    """One that follows a correction brings its line along, which says what it is about."""
    end = 0
    for token in yaml.scan(text):
        for number, piece in enumerate(text[end : token.start_mark.index].split("\n")):
            if "#" in piece:
                own = text[text.rfind("\n", 0, end) + 1 : end].strip() if number == 0 else ""
                yield piece.strip() + f" (at {own})" * bool(own)
        end = max(end, token.end_mark.index)


def _refuse_excess(text: str, path: Path) -> None:
    depth = 0
    for event in yaml.parse(text, yaml.BaseLoader):
        depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
        if depth > _DEEPEST or isinstance(event, yaml.AliasEvent):
            what = "is nested too deeply" if depth > _DEEPEST else "has a * that YAML takes for an alias"
            line = getattr(event.start_mark, "line", 0) + 1
            raise InputError(f"{path}, line {line} {what}. Write it out, or put it in quotes.")


@dataclass(frozen=True)
class _Reader:
    path: Path

    def round(self, node: yaml.Node) -> Round:
        readers: dict[str, Callable[[yaml.Node], Any]] = {
            "run": lambda each: self.path.parent / Path(run).expanduser() if (run := self._text(each)) else None,
            "model": lambda each: self._text(each) or None,
            "test_images_seen": self._truth,
            **dict.fromkeys(("class_names", "part_names", "concept_names"), lambda each: self._map(each, self._name)),
            **dict.fromkeys(("banned_parts", "banned_concepts", "exclude"), self._list),
            "relabel": lambda each: self._map(each, self._text),
            "keypoints": lambda each: self._map(each, lambda own: self._map(own, self._point)),
        }
        found = self._map(node, lambda each: each)
        for key in found.keys() - readers.keys():
            hint = did_you_mean(key, readers) or f" The keys are {', '.join(each.name for each in fields(Round))}."
            raise self._error(found[key], f"there is no key {key!r:.80}.{hint}")
        return Round(**{key: readers[key](value) for key, value in found.items()})

    def _map(self, node: yaml.Node, read: Callable[[yaml.Node], Any]) -> dict[str, Any]:
        if node.value and not isinstance(node, yaml.MappingNode):
            raise self._error(node, "this must be `key: value` lines, with a space after the colon.")
        found = {}
        for key, value in node.value:
            if (name := self._text(key)) in found:
                raise self._error(key, f"{name!r:.80} stands twice. Join the two, or put a line --- between rounds.")
            found[name] = read(value)
        return found

    def _list(self, node: yaml.Node) -> list[str]:
        items = node.value if isinstance(node, yaml.SequenceNode) else [node]
        return list(dict.fromkeys(filter(None, map(self._text, items))))

    def _text(self, node: yaml.Node) -> str:
        if not isinstance(node, yaml.ScalarNode):
            raise self._error(node, "this must be one name. Put quotes around a name that has a colon or a bracket.")
        return tidy_name(node.value).strip()

    def _name(self, node: yaml.Node) -> str:
        if len(name := " ".join(self._text(node).split())) > MOST_NAME_CHARACTERS:
            raise self._error(node, f"a name may have {MOST_NAME_CHARACTERS} characters. Shorten it.")
        return name

    def _truth(self, node: yaml.Node) -> bool | None:
        if (text := self._text(node).lower()) and text not in _TRUTHS:
            raise self._error(node, "test_images_seen must be true or false.")
        return _TRUTHS.get(text)

    def _point(self, node: yaml.Node) -> Point:
        try:
            x, y = map(float, map(self._text, node.value) if isinstance(node, yaml.SequenceNode) else [])
        except ValueError:
            x = y = math.nan
        if not math.isfinite(x + y):
            raise self._error(node, "a keypoint must be [x, y] in pixels, such as [120, 45.5].")
        return int(x) if x.is_integer() else x, int(y) if y.is_integer() else y

    def _error(self, node: yaml.Node, text: str) -> InputError:
        return InputError(f"{self.path}, line {node.start_mark.line + 1}: {text}")
