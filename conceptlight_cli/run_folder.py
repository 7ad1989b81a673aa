"""The run folder: where things are in it, which stages are done, and whether a command may continue it."""

import hashlib
import json
import logging
import re
import secrets
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Self

import yaml
from filelock import FileLock, Timeout
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from callbacks.checkpoints import remove_checkpoints
from conceptlight.errors import InputError, some_of
from conceptlight.files import write_json, write_text
from datamodules.catalog import tidy_name

log = logging.getLogger("conceptlight")

FORMAT_VERSION = 1

# A root or a table may move, because what it holds is recognised by its fingerprint.
_HARMLESS = re.compile(
    r"run_dir|versions\..*|wandb\..*|trainer\..*|.*\.every_n_epochs"
    r"|data\..*(root|labels|keypoints|masks|num_workers)|concept_set\.table|encode\.cache_dir"
)
_FINGERPRINTS = {
    "images": "the images or their labels differ",
    "training_images": "the training images or their labels differ",
    "concepts": "the concept table differs",
    "keypoints": "the keypoints differ",
    "encoder": "the image encoder's weights differ",
    "backbone.weights": "the contents of backbone.weights differ",
}
_TRAINER_KEYS_THAT_MATTER = re.compile(
    r"trainer\.((max|min)_(epochs|steps)|max_time|precision|limit_train_batches|accumulate_grad_batches"
    r"|gradient_clip_.*|callbacks.*|sync_batchnorm)"
)


def settings_that_matter(settings: Mapping[str, Any], fingerprints: Mapping[str, str]) -> dict[str, Any]:
    """Of flat settings, those that decide the result."""
    kept = {k: v for k, v in settings.items() if not _HARMLESS.fullmatch(k) or _TRAINER_KEYS_THAT_MATTER.fullmatch(k)}
    return {**kept, **fingerprints}


def default_path(config_name: str, settings: Mapping[str, Any]) -> Path:
    # Unset keys are left out, so that a release which adds one does not lose sight of the runs before it.
    text = json.dumps({key: value for key, value in settings.items() if value is not None}, sort_keys=True)
    return Path("runs", f"{config_name}-{hashlib.sha256(text.encode()).hexdigest()[:8]}")


@dataclass
class RunState:
    """The contents of `state.json`.

    Attributes:
        settings: What the run was started with, from `settings_that_matter`.
        stages: The metrics of each finished stage.
        step: The last step that a finished stage logged.
        precision: That of the last start, which by default follows the hardware.
    """

    settings: dict[str, Any]
    stages: dict[str, dict[str, float]] = field(default_factory=dict)
    step: int = 0
    precision: str | None = None
    wandb_id: str = field(default_factory=lambda: secrets.token_hex(4))
    format_version: int = FORMAT_VERSION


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
            if changes := differences(run.state.settings, settings):
                raise InputError(
                    f"{path} holds a run with other settings: {changes}. "
                    "Restore them to continue it, or pass another --run_dir."
                )
            for pattern in (".*.tmp", "model/.*.tmp", "figures/.*.tmp", "checkpoints/*/.*.tmp"):
                for killed_while_written in path.glob(pattern):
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
        self.state.stages["data"] = {"data/skipped_images": len(images)}
        self._write_state()

    def write_metrics(self) -> None:
        write_json(self.path / "metrics.json", dict(sorted(self.metrics.items())))

    def finish_stage(self, stage: str) -> None:
        """Store the state, which by now has that stage's metrics."""
        self._write_state()
        remove_checkpoints(self.stage_folder(stage))

    def _write_state(self) -> None:
        write_json(self.path / "state.json", asdict(self.state))


def read_state(path: Path) -> RunState:
    try:
        content = json.loads((path / "state.json").read_text(encoding="utf-8"))
        state = RunState(**content) if content["format_version"] <= FORMAT_VERSION else None
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(
            f"{path / 'state.json'} is damaged, so that run cannot be used. Name another run folder."
        ) from error
    if state is None:
        raise InputError(f"{path} was written by a newer conceptlight. Upgrade, or name another run folder.")
    return state


def differences(before: Mapping[str, Any], now: Mapping[str, Any]) -> str:
    """In words, or nothing. A changed setting is named in place of the fingerprints that change with it."""
    changed = [key for key in sorted({*before, *now}) if before.get(key) != now.get(key)]
    settings = [f"{key} was {before.get(key)} and is {now.get(key)}" for key in changed if key not in _FINGERPRINTS]
    return some_of(settings, 10) if settings else next((_FINGERPRINTS[key] for key in changed), "")


def read_stage_result(path: Path) -> dict[str, Tensor]:
    try:
        return load_file(path)
    except (OSError, SafetensorError) as error:
        raise InputError(
            f"{path} is missing or damaged, and its stage counts as done. Restore it, or start a new run."
        ) from error
