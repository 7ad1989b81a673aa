"""The table that `fit` reads, and the folder that holds it with its record."""

import hashlib
import json
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock, Timeout

from conceptlight.arrays import ArrayOrTensor
from conceptlight.concept_sets.ranking import checked_answers
from conceptlight.dotcbm.concept_set import PRESENT
from conceptlight.errors import InputError
from conceptlight.io.files import for_a_spreadsheet, write_bytes, write_json
from conceptlight.io.own_files import OwnFiles
from conceptlight.io.text import no_formula

FORMAT_VERSION = 1


def write_table(
    path: str | os.PathLike[str], classes: Sequence[str], concepts: Sequence[str], answers: ArrayOrTensor
) -> None:
    """`answers`, [C, M], as 1 and 0. A missing answer is an empty cell, which `fit` refuses until it is filled."""
    write_bytes(Path(path).expanduser(), _table(classes, concepts, answers))


def _table(classes: Sequence[str], concepts: Sequence[str], answers: ArrayOrTensor) -> bytes:
    rows: list[list[str | int]] = [["class", *map(no_formula, concepts)]]
    for name, own in zip(classes, checked_answers(answers, len(classes), len(concepts)), strict=True):
        rows.append([no_formula(name), *("" if np.isnan(value) else int(value >= PRESENT) for value in own)])
    return for_a_spreadsheet(rows)


class OutFolder:
    """A table or record here is replaced only while it is as this program wrote it."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.table, self.draft = path / "concepts.csv", path / "concepts-draft.csv"
        self.cache = path / "concepts.answers.jsonl"
        names = [self.record_of(table).name for table in (self.table, self.draft)]
        self._records = OwnFiles(path, "concepts", names, "or change --out")

    @staticmethod
    def record_of(table: Path) -> Path:
        return table.with_suffix(".record.json")

    @contextmanager
    def locked(self) -> Iterator[None]:
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock = FileLock(self.path / ".concepts.lock").acquire(blocking=False)
        except Timeout as error:
            raise InputError(f"Another process is writing to {self.path}. Wait for it, or change --out.") from error
        except OSError as error:
            raise InputError(f"Cannot write to the folder {self.path} ({error.strerror}). Change --out.") from error
        with lock:
            yield

    def refuse_to_lose_edits(self) -> None:
        if self.path.suffix.lower() == ".csv":
            raise InputError(f"--out names the folder for concepts.csv, and {self.path} looks like a file.")
        for table in (self.table, self.draft):
            if table.exists() and not self._is_as_written(table):
                raise InputError(
                    f"{table} was edited, or not written by this command, so it is not replaced. "
                    "Rename it and repeat the command, or change --out."
                )
        if not self._records.has_record:  # Version 0.1 noted only the table's digest.
            self._records.adopt(filter(_is_a_record, self._records.present()), is_certain=True)
        self._records.refuse_to_lose()

    def write(
        self, classes: Sequence[str], concepts: Sequence[str], answers: ArrayOrTensor, record: Mapping[str, Any]
    ) -> Path:
        """To the draft's place if the record lists unanswered questions."""
        self.refuse_to_lose_edits()
        table, content = self.draft if record["unanswered"] else self.table, _table(classes, concepts, answers)
        # In this order, a kill never leaves a table beside another's record.
        for old in (table, self.draft, self.record_of(self.draft)):
            old.unlink(missing_ok=True)
        head = {"format_version": FORMAT_VERSION, "labels": "model-labelled", "table_sha256": _digest(content)}
        with self._records.guarding():
            write_json(self.record_of(table), head | dict(record))
        write_bytes(table, content)
        return table

    def _is_as_written(self, table: Path) -> bool:
        try:
            return json.loads(self.record_of(table).read_bytes())["table_sha256"] == _digest(table.read_bytes())
        except (OSError, ValueError, KeyError, TypeError):
            return False


def _is_a_record(path: Path) -> bool:
    with suppress(OSError, ValueError, TypeError):
        return "table_sha256" in json.loads(path.read_bytes())
    return False


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
