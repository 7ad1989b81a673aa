"""The file of corrections, as the page changes it. The file is the only state, so no tab and no crash loses an edit."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from filelock import FileLock

from conceptlight.corrections.lineage import Lineage, id_of
from conceptlight.corrections.rounds import MOST_BYTES, Round, as_text, read_rounds
from conceptlight.errors import InputError, some_of
from conceptlight.io.files import default_cache, write_text
from conceptlight.io.table_rows import read_text
from conceptlight_pipelines.refit.earlier import Earlier
from conceptlight_pipelines.refit.plan import Plan, is_same
from datamodules.listing import digests_of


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


@dataclass(frozen=True)
class CorrectionsFile:
    """`run` is the one that `inspect` was opened on, if it was on any. The file appears with the first edit."""

    path: Path
    run: Path | None

    def rounds(self) -> list[Round]:
        """The last is that of the model in use."""
        rounds = read_rounds(self.path) if self.path.exists() else []
        if self.run and not any(is_same(each.run, self.run) for each in rounds):
            known = Earlier(self.run).rounds
            if rounds and rounds[-1].run and not any(is_same(each.run, rounds[-1].run) for each in known):
                raise InputError(
                    f"{self.path} corrects {rounds[-1].run}, which did not lead to {self.run}. "
                    "Inspect that run, or name another file as --corrections."
                )
            rounds.append(Round(self.run, test_images_seen=False))
        return [*Plan(rounds or [Round()], str(self.path)).completed().rounds]

    @contextmanager
    def changing(self) -> Iterator[list[Round]]:
        """What the block leaves in the list is saved, unless it raises."""
        (locks := default_cache() / "locks").mkdir(parents=True, exist_ok=True)
        with FileLock(locks / f"{digests_of([str(self.path.resolve())])[0]}.lock"):
            yield (rounds := self.rounds())
            before = read_text(self.path, "--corrections", MOST_BYTES) if self.path.exists() else ""
            if len((text := as_text(rounds, self.path.parent, before)).encode()) > MOST_BYTES:
                raise InputError(f"{self.path} is full. Relabel so many images in your own table or folders.")
            write_text(self.path, text)


def begin_round(rounds: list[Round], run: Path) -> None:
    if not is_same(rounds[-1].run, run):
        rounds.append(Round(run, id_of(run), test_images_seen=False))


def set_entry(own: Round, key: str, item: str, value: Any) -> None:
    """None takes the entry out. A list's entry is there under any other value."""
    entries = getattr(own, key)
    if isinstance(entries, list):
        entries[:] = [each for each in entries if each != item] + [item] * (value is not None)
    elif value is None:
        entries.pop(item, None)
    else:
        entries[item] = value


def undo_round(rounds: list[Round], lineage: Lineage | None) -> None:
    """The model before is in use again, and takes over the edits since. `lineage` is the last model's, if a QPM's."""
    if len(rounds) < 2 or rounds[-2].run is None:
        raise InputError("This is the first model, so there is no refit to undo.")
    last, before = rounds.pop(), rounds[-1]
    if lineage:
        theirs = lineage.concepts.get(str(before.model), {})
        was = {
            tag: [key for key, each in theirs.items() if tag in each.now] for tag in lineage.concepts[str(last.model)]
        }
        if new := [tag for tag in (*last.concept_names, *last.banned_concepts) if not was.get(tag)]:
            raise InputError(f"The model before has no concept {some_of(new)}. First remove your edits of it.")
        names = {key: name for tag, name in last.concept_names.items() for key in was[tag]}
        last = replace(last, concept_names=names, banned_concepts=[k for tag in last.banned_concepts for k in was[tag]])
    for key, own in last.entries().items():
        for item in own:
            set_entry(before, key, item, own[item] if isinstance(own, dict) else True)
    before.test_images_seen = True  # Their figures have decided between two models.
