"""What a further splitter made of a run's QPM. `docs/reference/run-folder.md` gives the format."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Self

from conceptlight.errors import InputError
from conceptlight.io.files import write_json

FORMAT_VERSION = 1


@dataclass(frozen=True, kw_only=True)
class Trial:
    """One file of `RUN/splits/`.

    Attributes:
        splitter: Its `class_path` and `init_args`, and for a user's own a digest of its `code`.
        similarity: The settings under which `dino_concept_similarity` was measured, if it was.
        metrics: Keyed as in `metrics.json`. With `similarity`, they hold that figure for the run's own models too.
        spread: Standard deviations over calibration splits, under the same keys.
        concepts: As in `model.json`.
    """

    name: str
    splitter: dict[str, Any]
    similarity: dict[str, Any] | None
    metrics: dict[str, float]
    spread: dict[str, float]
    concepts: list[dict[str, Any]]
    left_whole: dict[str, str]
    format_version: int = FORMAT_VERSION

    def repeats(self, splitter: dict[str, Any], similarity: dict[str, Any] | None) -> bool:
        return json.dumps([self.splitter, self.similarity], sort_keys=True) == json.dumps(
            [splitter, similarity], sort_keys=True
        )

    def write(self, folder: Path) -> None:
        write_json(folder / f"{self.name}.json", asdict(self))

    @classmethod
    def read(cls, file: Path) -> Self:
        try:
            content = json.loads(file.read_text(encoding="utf-8"))
            trial = cls(**content) if content["format_version"] <= FORMAT_VERSION else None
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise InputError(f"{file} is damaged. Delete it, and repeat the command that wrote it.") from error
        if trial is None:
            raise InputError(f"{file} was written by a newer conceptlight. Upgrade to read it.")
        return trial


def read_trials(folder: Path) -> list[Trial]:
    return [Trial.read(file) for file in sorted(folder.glob("[!.]*.json"))]
