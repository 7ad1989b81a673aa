"""Reading the results of finished runs, for a comparison."""

import json
import math
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from conceptlight.errors import InputError, some_of
from conceptlight.io.private_paths import shortened
from conceptlight.methods import model_titles
from conceptlight.runs.run_state import read_state

_SPLIT_FORMAT_VERSION = 1


Metrics = dict[str, float]


@dataclass(frozen=True)
class SplitResult:
    """What the `split` command found.

    Attributes:
        settings: Those of the splitter and of the DINO similarity.
        of_fits_models: That similarity for the run's own models, which `fit` need not have measured.
    """

    settings: dict[str, Any]
    metrics: Metrics
    of_fits_models: dict[str, Metrics]


@dataclass(frozen=True)
class FinishedRun:
    """`models` are those that `fit` made, and `splits` those that `split` added. Both are keyed by name.

    Tables are sent on, so they show `name` and never `path`.
    """

    path: Path
    name: str
    settings: dict[str, Any]
    models: dict[str, Metrics]
    splits: dict[str, SplitResult]

    @classmethod
    def read(cls, path: Path, name: str) -> Self:
        settings, file = read_state(path).settings, path / "metrics.json"
        models = _by_model(_read_json(file), file)
        models.pop("data", None)  # It counts images.
        splits = dict(map(_read_split, sorted(path.glob("splits/[!.]*.json"))))
        return cls(path, name, settings, models, splits)

    @property
    def seeds(self) -> tuple[int, int]:
        """That of the training, and that of the data's splits."""
        seed, of_data = self.settings.get("seed_everything", 0), self.settings.get("data.seed")
        return seed, seed if of_data is None else of_data

    def dense_origin(self) -> Path:
        """The run that trained this one's dense model, as far back as the folders can still be read."""
        chain, source = [self.path.resolve()], self.settings.get("dense.from_run")
        with suppress(InputError):
            while source and Path(source).resolve() not in chain:
                chain.append(Path(source).resolve())
                source = read_state(chain[-1]).settings.get("dense.from_run")
        return chain[-1]


def is_finished(path: Path) -> bool:
    return (path / "metrics.json").is_file()


def runs_in(folder: Path) -> list[Path]:
    """With the numbers in their names in order, so that k8 comes before k10."""
    paths = [file.parent for file in folder.glob("*/state.json")]
    return sorted(paths, key=lambda path: re.sub(r"\d+", lambda number: number[0].zfill(10), path.name))


def read_runs(paths: Sequence[Path]) -> list[FinishedRun]:
    """Each path is a run, or a folder of runs."""
    folders: list[Path] = []
    for path in paths:
        try:
            found = [path] if (path / "state.json").exists() else runs_in(path)
        except OSError as error:
            raise InputError(f"Cannot read {path} ({error.strerror}). Name a run folder.") from error
        if not found:
            problem = "has no state.json, nor has any folder in it" if path.is_dir() else "is not a folder"
            raise InputError(f"{path} {problem}. Name run folders, or a folder of them.")
        folders += found
    if unfinished := [str(folder) for folder in folders if not is_finished(folder)]:
        raise InputError(
            f"Not finished: {some_of(unfinished, 20)}. Repeat the fit or sweep command, or name only the other runs."
        )
    return [FinishedRun.read(folder, str(name)) for folder, name in zip(folders, shortened(folders), strict=True)]


def _read_split(file: Path) -> tuple[str, SplitResult]:
    match content := _read_json(file):
        case {"format_version": int(version)} if version > _SPLIT_FORMAT_VERSION:
            raise InputError(f"{file} was written by a newer conceptlight. Upgrade, or leave that run out.")
        case {"format_version": int(), "splitter": splitter, "metrics": metrics}:
            settings = {"splitter": splitter, "similarity": content.get("similarity")}
            name, models = str(content.get("name", file.stem)), _by_model(metrics, file)
            if own := models.pop(name, None):
                return name, SplitResult(settings, own, models)
    raise _damaged(file)


def _read_json(file: Path) -> Any:
    try:
        return json.loads(file.read_text(encoding="utf-8"))
    except OSError as error:
        raise InputError(f"Cannot read {file} ({error.strerror}). Mend that, or leave the run out.") from error
    except ValueError as error:
        raise _damaged(file) from error


def _by_model(flat: Any, file: Path) -> dict[str, Metrics]:
    if not isinstance(flat, dict):
        raise _damaged(file)
    models, ours = dict[str, Metrics](), model_titles()
    for key, value in flat.items():
        # A user's text may hold a slash: the name of a splitter, or that of a part in one of our models' metrics.
        model, _, metric = key.partition("/") if key.partition("/")[0] in ours else key.rpartition("/")
        if not (model and type(value) in (int, float) and math.isfinite(value)):
            raise _damaged(file)
        models.setdefault(model, {})[metric] = value
    return models


def _damaged(file: Path) -> InputError:
    return InputError(f"{file} is damaged. Delete it and repeat the command that wrote it, or leave that run out.")
