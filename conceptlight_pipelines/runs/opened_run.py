"""A finished run, for the commands that work on it. It imports no Lightning until the run's config is needed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from conceptlight.errors import InputError
from conceptlight.runs.run_state import RunState, read_state

if TYPE_CHECKING:
    import torch

    from conceptlight_pipelines.config.reading import Config


@dataclass(frozen=True)
class OpenedRun:
    """`options` and `overrides` change its config, as they would that of a fit."""

    path: Path
    options: Sequence[str] = ()
    trusts_code: bool = False
    overrides: Mapping[str, Any] | None = None

    def __post_init__(self) -> None:
        if not (self.path / "state.json").is_file():
            raise InputError(f"--run_dir: {self.path} is not a run folder. Name the one that fit printed last.")
        if not (self.path / "metrics.json").is_file():
            raise InputError(f"{self.path} is not finished. Go on with: conceptlight fit --config {self._config_file}")

    @cached_property
    def state(self) -> RunState:
        return read_state(self.path)

    @cached_property
    def config(self) -> "Config":
        """For one device, and with none of the callbacks and loggers that it was trained with."""
        from lightning import seed_everything

        from conceptlight_pipelines.config import sources
        from conceptlight_pipelines.config.reading import read_config
        from conceptlight_pipelines.launch import console

        console.quieten_libraries()
        (own,) = sources.from_file(self._config_file)
        shows_progress = dict(sources.leaves(own.values)).get("trainer.enable_progress_bar")
        own = replace(own, values=own.values | {"trainer": {"devices": 1, "enable_progress_bar": shows_progress}})
        config = read_config(
            [own], sources.from_python(self.overrides or {}), self.options, trusts_code=self.trusts_code
        )
        seed_everything(config.settings.seed_everything, verbose=False)
        return config

    @cached_property
    def device(self) -> "torch.device":
        from conceptlight_pipelines.launch.trainers import Trainers

        return Trainers(self.config.settings.trainer).device

    @property
    def _config_file(self) -> Path:
        return self.path / "config.yaml"
