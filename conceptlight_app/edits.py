"""The file of corrections, as the page changes it. The file is the only state, so no tab and no crash loses an edit."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from filelock import FileLock

from conceptlight.corrections.lineage import Lineage, id_of
from conceptlight.corrections.rounds import MOST_BYTES, Round, as_text, read_rounds
from conceptlight.errors import InputError, some_of
from conceptlight.io.files import default_cache, write_text
from conceptlight.io.table_rows import read_text
from conceptlight_pipelines.refit.earlier import Earlier
from conceptlight_pipelines.refit.plan import Plan, is_same, method_of
from datamodules.listing import digests_of


@dataclass(frozen=True)
class CorrectionsFile:
    """It appears with the first edit. Until then, the rounds are those of the `run` that `inspect` was opened on."""

    path: Path
    run: Path | None

    def rounds(self) -> list[Round]:
        """The last is that of the model in use."""
        rounds = read_rounds(self.path) if self.path.exists() else []
        return [*Plan(rounds or [Round(self.run, test_images_seen=False)], str(self.path)).completed().rounds]

    def catch_up(self) -> None:
        """With a `run` that was refitted elsewhere. All that it was trained with stays in force."""
        if not (self.run and self.path.exists()) or any(is_same(each.run, self.run) for each in self.rounds()):
            return
        with self.changing() as rounds:
            known = {each.model: each for each in Earlier(self.run).rounds}
            if rounds[-1].run and rounds[-1].model not in known:
                raise InputError(
                    f"{self.path} corrects {rounds[-1].run}, which did not lead to {self.run}. "
                    "Inspect that run, or name another file as --corrections."
                )
            for each in rounds:
                if each.model in known:
                    _lay_over(each, known[each.model])
            begin_round(rounds, self.run)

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
    if last.is_about_concepts and method_of(last.run) != method_of(before.run):
        raise InputError("The model before is of another method. First remove your edits of parts and concepts.")
    if lineage and last.is_about_concepts:
        theirs, ours = (lineage.concepts.get(str(each.model), {}) for each in (before, last))
        was = {tag: [key for key, each in theirs.items() if each.now == [tag]] for tag in ours}
        parts = set() if before.model in lineage.other_parts else {str(each.part) for each in theirs.values()}
        new = [f"concept {tag}" for tag in (*last.concept_names, *last.banned_concepts) if not was.get(tag)]
        if new := new + [f"part {key}" for key in (*last.part_names, *last.banned_parts) if key not in parts]:
            raise InputError(f"The model before has nothing quite like {some_of(new)}. First remove those edits.")
        names = {key: name for tag, name in last.concept_names.items() for key in was[tag]}
        last = replace(last, concept_names=names, banned_concepts=[k for tag in last.banned_concepts for k in was[tag]])
    _lay_over(before, last)
    before.test_images_seen = True  # Their figures have decided between two models.


def _lay_over(lower: Round, upper: Round) -> None:
    for key, own in upper.entries().items():
        for item in own:
            set_entry(lower, key, item, own[item] if isinstance(own, dict) else True)
