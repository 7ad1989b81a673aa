"""The run that a refit starts from. It is only ever read, and each of its files only when that is needed."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING

from conceptlight.corrections.lineage import Lineage, id_of
from conceptlight.corrections.rounds import Round, read_rounds
from conceptlight.corrections.standing import not_from
from conceptlight.errors import InputError
from conceptlight.runs.run_files import CORRECTIONS, has_a_model
from conceptlight.runs.run_state import RunState, read_state
from conceptlight.serving.name_tables import Names

if TYPE_CHECKING:
    from conceptlight.serving.model_folder import StoredModel


@dataclass(frozen=True, eq=False)
class Earlier:
    path: Path
    trusts_code: bool = False

    def check(self, model_id: str | None, source: str) -> None:
        if not has_a_model(self.path):
            raise InputError(f"{source}: there is no finished run {self.path} to refit. Name the one that fit printed.")
        if model_id not in (None, id_of(self.path)):
            raise InputError(
                f"{source} was written for another model than the one that is now in {self.path}, so its numbers would "
                "mean other concepts. Name that model's run. If you have checked the numbers, remove the line `model`."
            )

    @cached_property
    def state(self) -> RunState:
        return read_state(self.path)

    @cached_property
    def rounds(self) -> list[Round]:
        """Those that it was trained with."""
        return read_rounds(self.path / CORRECTIONS) if "corrections" in self.state.settings else []

    @cached_property
    def model(self) -> "StoredModel":
        from conceptlight.serving.model_folder import read_model

        return read_model(self.path / "model", trust_code=self.trusts_code)

    @property
    def own_names(self) -> Names:
        return not_from(self.rounds, self.model.names)

    @cached_property
    def lineage(self) -> Lineage:
        return Lineage.of(self.path, self.model.concept_list(), self.model.class_names)

    @property
    def stem(self) -> Path:
        """The folder of the first run in its line."""
        whole = self.path.resolve() if self.path.name in ("", "..") else self.path
        return whole.with_name(re.sub(r"-refit\d+$", "", whole.name))

    def refits(self) -> Iterator[Path]:
        """The places of that line's refits, without end."""
        return (self.stem.with_name(f"{self.stem.name}-refit{number}") for number in count(1))
