"""The run folder: where things are in it, which stages are done, and whether a command may continue it."""

import hashlib
import logging
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Self

import yaml
from filelock import FileLock, Timeout
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from callbacks.checkpoints import remove_checkpoints
from conceptlight.errors import InputError
from conceptlight.io.files import write_json, write_text
from conceptlight.io.text import tidy_name
from conceptlight.runs import run_files, run_state
from conceptlight.runs.data_folders import refuse_inside_data
from conceptlight.runs.retired import retired_among
from conceptlight.runs.run_state import DATASET, GUIDED_BY_TEST, RunState, canonical, read_state
from conceptlight_pipelines.config.sources import as_yaml

log = logging.getLogger("conceptlight")


def default_path(config_name: str, settings: Mapping[str, Any]) -> Path:
    text = canonical({**settings, DATASET: None})
    return Path("runs", f"{config_name}-{hashlib.sha256(text.encode()).hexdigest()[:8]}")


def refuse_places_inside_data(path: Path, config: Mapping[str, Any], cache: Path | None) -> None:
    """For a run at `path` with this resolved config and feature cache. One that has begun may stay where it is."""
    has_begun = (path / "state.json").exists()
    if not has_begun:
        what = str(path) if config.get("run_dir") else "runs/"
        refuse_inside_data(config, [path, *(path / name for name in run_files.FOLDERS)], what, "a --run_dir")
    if cache and not (has_begun and cache.exists()):
        refuse_inside_data(config, [cache], f"The feature cache {cache}", "an --encode.cache_dir")


def id_from_sweep_agent() -> str | None:
    """In a sweep, W&B ignores the id that it is given and takes the agent's."""
    return os.environ.get("WANDB_RUN_ID") if os.environ.get("WANDB_SWEEP_ID") else None


@dataclass
class RunFolder:
    """Every rank holds one, and rank 0 alone calls the methods that write."""

    path: Path
    state: RunState

    @classmethod
    @contextmanager
    def claim(cls, path: Path, settings: dict[str, Any], neutral: Mapping[str, Any]) -> Iterator[Self]:
        """Start a run at `path` or continue the one there, and keep other jobs out meanwhile."""
        if not (path / "state.json").exists():
            run_files.refuse_occupied(path, "--run_dir")
        try:
            path.mkdir(parents=True, exist_ok=True)
            lock = FileLock(path / ".lock").acquire(blocking=False)
        except Timeout as error:
            raise InputError(f"Another job is writing to {path}. Let it finish, or pass another --run_dir.") from error
        except OSError as error:
            raise InputError(f"Cannot write to {path} ({error.strerror}). Pass another --run_dir.") from error
        with lock:
            run = cls(path, read_state(path) if (path / "state.json").exists() else RunState(settings))
            if changes := run.state.changes(settings, neutral):
                raise InputError(
                    f"{path} holds a run with other settings: {changes}. "
                    f"Restore them to continue it, or pass another --run_dir. To keep its split, pass --refit {path}."
                )
            run.state.settings = settings | retired_among(run.state.settings)
            run.state.wandb_id = id_from_sweep_agent() or run.state.wandb_id
            run_files.remove_leftovers(path)
            run_files.adopt_unrecorded(own := run_files.own_files(path))
            run._write_state()
            with own.guarding():
                yield run

    def refuse_to_lose_edits(self, stages: Sequence[str], again: str | None, draws: bool) -> None:
        """In the files that are written by those of `stages` that are not done, and by `again`."""
        waiting = [stage for stage in stages if stage not in self.state.stages or stage == again]
        patterns = run_files.still_to_write(self.path, self.state.settings["method"], waiting, draws)
        run_files.own_files(self.path).refuse_to_lose(patterns)

    @property
    def model(self) -> Path:
        return self.path / "model"

    @property
    def figures(self) -> Path:
        return self.path / "figures"

    @property
    def checkpoints(self) -> Path:
        return self.path / "checkpoints"

    @property
    def skipped_images(self) -> Path:
        return self.path / "skipped-images.txt"

    @property
    def metrics(self) -> dict[str, float]:
        return {key: value for metrics in self.state.stages.values() for key, value in metrics.items()}

    def stage_folder(self, stage: str) -> Path:
        """Lightning resumes from any SLURM checkpoint in a Trainer's root folder, so no two stages share one."""
        return self.checkpoints / stage

    def write_config(self, config: Mapping[str, Any]) -> None:
        """Editing it is one way to name data that has moved, so an edited one does not stop the run."""
        path, own = self.path / "config.yaml", run_files.own_files(self.path)
        with suppress(OSError, yaml.YAMLError):
            if yaml.safe_load(path.read_bytes()) == config:
                return
        if own.is_users(path):
            own.adopt([path])
        write_text(path, as_yaml(dict(config)))

    def record_precision(self, precision: str) -> None:
        if self.state.precision not in (None, precision):
            log.warning("This run began in %s, and goes on in %s on this hardware.", self.state.precision, precision)
        self.state.precision = precision
        self._write_state()

    def record_skipped(self, images: Sequence[str]) -> None:
        write_text(self.skipped_images, "".join(f"{tidy_name(image)}\n" for image in images))
        self.state.stages.setdefault("data", {})["data/skipped_images"] = len(images)
        self._write_state()

    def record_guidance(self, is_guided_by_test: bool) -> None:
        if is_guided_by_test:
            self.state.stages.setdefault("data", {})[GUIDED_BY_TEST] = 1
            self._write_state()

    def record_split(self, n_left_out: int) -> None:
        """That it is stored, and how many copies it leaves out."""
        if n_left_out:
            self.state.stages.setdefault("data", {})["data/left_out_copies"] = n_left_out
        if self.state.format_version != run_state.FORMAT_VERSION:
            self.state.begun_in_format, self.state.format_version = self.state.format_version, run_state.FORMAT_VERSION
        self._write_state()

    def write_metrics(self) -> None:
        write_json(self.path / "metrics.json", dict(sorted(self.metrics.items())))

    def finish_stage(self, stage: str) -> None:
        """Store the state, which by now has that stage's metrics."""
        self._write_state()
        remove_checkpoints(self.stage_folder(stage))

    def _write_state(self) -> None:
        write_json(self.path / "state.json", asdict(self.state))


def read_stage_result(path: Path) -> dict[str, Tensor]:
    try:
        return load_file(path)
    except (OSError, SafetensorError) as error:
        raise InputError(
            f"{path} is missing or damaged, and its stage counts as done. Restore it, or start a new run."
        ) from error
