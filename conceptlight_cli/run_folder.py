"""The run folder: where things are in it, which stages are done, and whether a command may continue it."""

import hashlib
import logging
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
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
from conceptlight.files import write_json, write_text
from conceptlight.text import tidy_name
from conceptlight_cli import run_state
from conceptlight_cli.run_state import DATASET, RunState, canonical, differences, read_state, settings_that_matter

log = logging.getLogger("conceptlight")


def default_path(config_name: str, settings: Mapping[str, Any]) -> Path:
    text = canonical({**settings, DATASET: None})
    return Path("runs", f"{config_name}-{hashlib.sha256(text.encode()).hexdigest()[:8]}")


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
    def claim(cls, path: Path, settings: dict[str, Any]) -> Iterator[Self]:
        """Start a run at `path` or continue the one there, and keep other jobs out meanwhile."""
        if not (path / "state.json").exists() and any(
            (path / name).exists() for name in ("config.yaml", "metrics.json", "model", "checkpoints")
        ):
            raise InputError(
                f"{path} is not a run folder, and holds files that a run would overwrite. Pass another --run_dir."
            )
        try:
            path.mkdir(parents=True, exist_ok=True)
            lock = FileLock(path / ".lock").acquire(blocking=False)
        except Timeout as error:
            raise InputError(f"Another job is writing to {path}. Let it finish, or pass another --run_dir.") from error
        except OSError as error:
            raise InputError(f"Cannot write to {path} ({error.strerror}). Pass another --run_dir.") from error
        with lock:
            run = cls(path, read_state(path) if (path / "state.json").exists() else RunState(settings))
            # An older run may lack the dataset's fingerprint, or hold keys that are now known to be harmless.
            earlier = settings_that_matter(run.state.settings, {}) | {DATASET: settings.get(DATASET)}
            if changes := differences(earlier, settings):
                raise InputError(
                    f"{path} holds a run with other settings: {changes}. "
                    "Restore them to continue it, or pass another --run_dir."
                )
            run.state.settings = settings
            run.state.wandb_id = id_from_sweep_agent() or run.state.wandb_id
            for folder in (".", "model", "examples", "figures/**", "study/**", "checkpoints/*"):
                for killed_while_written in path.glob(f"{folder}/.*.tmp"):
                    killed_while_written.unlink()
            run._write_state()
            yield run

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
        write_text(self.path / "config.yaml", yaml.safe_dump(dict(config), sort_keys=False, allow_unicode=True))

    def record_precision(self, precision: str) -> None:
        if self.state.precision not in (None, precision):
            log.warning("This run began in %s, and goes on in %s on this hardware.", self.state.precision, precision)
        self.state.precision = precision
        self._write_state()

    def record_skipped(self, images: Sequence[str]) -> None:
        write_text(self.skipped_images, "".join(f"{tidy_name(image)}\n" for image in images))
        self.state.stages.setdefault("data", {})["data/skipped_images"] = len(images)
        self._write_state()

    def record_split(self, n_left_out: int) -> None:
        """That it is stored, and how many copies it leaves out."""
        if n_left_out:
            self.state.stages.setdefault("data", {})["data/left_out_copies"] = n_left_out
        self.state.format_version = run_state.FORMAT_VERSION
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
