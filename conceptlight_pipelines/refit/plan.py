"""From `--corrections` and `--refit` to all the rounds of corrections that a run is trained with."""

import hashlib
import json
import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Self

from conceptlight.corrections.lineage import id_of
from conceptlight.corrections.rounds import Round, as_text, entries_of, read_rounds
from conceptlight.errors import InputError
from conceptlight.io.files import write_text
from conceptlight.runs.run_files import CORRECTIONS, TEST_IMAGES_SEEN
from conceptlight.runs.run_state import read_state
from conceptlight_pipelines.refit.earlier import Earlier

log = logging.getLogger("conceptlight")


@dataclass(frozen=True, eq=False)
class Plan:
    """Without corrections it has no rounds. `source` is what messages call them."""

    rounds: Sequence[Round] = ()
    source: str = "The corrections"
    trusts_code: bool = False

    @classmethod
    def of(cls, corrections: Path | None, refit: Path | None, run_dir: Path | None, trusts_code: bool) -> Self:
        """A run's own copy of its corrections is complete, and needs none of the runs that it names."""
        file = corrections and corrections.expanduser()
        source = file or (refit and refit / CORRECTIONS) or cls.source
        plan = cls(read_rounds(file) if file else [], str(source), trusts_code)
        if file and run_dir and not refit and file.resolve() == (run_dir.expanduser() / CORRECTIONS).resolve():
            return plan
        if file and not plan.rounds:
            raise InputError(f"{file} is empty. Write your corrections in it, or leave --corrections out.")
        if refit and not (plan.rounds and is_same(plan.rounds[-1].run, refit.expanduser())):
            plan = replace(plan, rounds=[*plan.rounds, Round(refit.expanduser(), test_images_seen=False)])
        return plan.completed()

    def completed(self) -> Self:
        """With each model's id, and with the rounds of the last run that the file leaves out, so that bans hold."""
        if not self.earlier:
            return self
        self.earlier.check(self.rounds[-1].model, self.source)
        known = self.earlier.rounds

        def identified(each: Round) -> Round:
            if each.run is None:
                return each
            model = each.model or next((own.model for own in known if is_same(own.run, each.run)), id_of(each.run))
            is_seen = each.test_images_seen is not False or (each.run / TEST_IMAGES_SEEN).exists()
            return replace(each, model=model, test_images_seen=is_seen)

        rounds, applied = [*map(identified, self.rounds)], {each.model: each for each in known}
        for each in rounds[:-1]:  # What was seen after its corrections were trained guides only later ones.
            if each.test_images_seen and applied.get(each.model) == replace(each, test_images_seen=False):
                each.test_images_seen, rounds[-1].test_images_seen = False, True
        listed, ages = {each.model for each in rounds}, {each.model: age for age, each in enumerate(known)}
        rounds = [*(each for each in known if each.model not in listed), *rounds]
        return replace(self, rounds=[*sorted(rounds[:-1], key=lambda r: ages.get(r.model, len(ages))), rounds[-1]])

    @cached_property
    def earlier(self) -> Earlier | None:
        """The run that is refitted, which is the last that a round names."""
        run = next((each.run for each in reversed(self.rounds) if each.run), None)
        if run and not self.rounds[-1].run:
            raise InputError(f"{self.source}: the last round names no run, though an earlier one does. Add `run: RUN`.")
        return Earlier(run, self.trusts_code) if run else None

    @cached_property
    def fingerprint(self) -> str | None:
        said = [(each.model, bool(each.test_images_seen), each.entries()) for each in self.rounds]
        is_empty = not (self.earlier or any(each.entries() for each in self.rounds))
        return None if is_empty else hashlib.sha256(json.dumps(said, sort_keys=True).encode()).hexdigest()

    @property
    def is_guided_by_test(self) -> bool:
        """Whether training was changed by someone who had seen the test images' mistakes."""
        first = next((place for place, each in enumerate(self.rounds) if each.test_images_seen), len(self.rounds))
        return any(each.changes_training for each in self.rounds[first:]) or bool(
            self.earlier and self.earlier.state.is_guided_by_test
        )

    def taken_back(self) -> list[str]:
        """The corrections that the earlier run was trained with, and that are no longer there."""
        now = {(each.key, each.item) for each in entries_of(self.rounds)}
        before = entries_of(self.earlier.rounds if self.earlier else [])
        return [f"{each.key} {each.item}" for each in before if (each.key, each.item) not in now]

    def for_method(self, method: str) -> list[Round]:
        """The rounds whose parts and concepts are those of this method."""
        return [each for each in self.rounds if method_of(each.run) in (None, method)]

    def say_what_is_of_another_method(self, method: str) -> None:
        for each in self.rounds:
            if each.is_about_concepts and (other := method_of(each.run)) not in (None, method):
                log.warning(
                    "%s: the parts and concepts of %s are a %s's, so their names and bans have no effect on a %s.",
                    *(self.source, each.run, other, method),
                )

    def write(self, run: Path) -> None:
        write_text(run / CORRECTIONS, as_text(self.rounds, run))


def is_same(one: Path | None, other: Path | None) -> bool:
    return bool(one and other and one.resolve() == other.resolve())


def method_of(run: Path | None) -> str | None:
    return read_state(run).settings.get("method") if run and (run / "state.json").is_file() else None
