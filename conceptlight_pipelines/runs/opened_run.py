"""A finished run, for the commands that work on it. It imports no Lightning until the run's config is needed."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from conceptlight.errors import InputError
from conceptlight.runs.run_files import TEST_IMAGES_SEEN, has_a_model
from conceptlight.runs.run_state import RunState, read_state

if TYPE_CHECKING:
    import torch

    from conceptlight_pipelines.config.reading import Config
    from datamodules import ImageDataModule


@dataclass(frozen=True)
class OpenedRun:
    """`options` and `overrides` change its config, as they would that of a fit."""

    path: Path
    options: Sequence[str] = ()
    trusts_code: bool = False
    overrides: Mapping[str, Any] | None = None
    needs_its_report: bool = True

    def __post_init__(self) -> None:
        if not (self.path / "state.json").is_file():
            raise InputError(f"--run_dir: {self.path} is not a run folder. Name the one that fit printed last.")
        if not ((self.path / "metrics.json").is_file() if self.needs_its_report else has_a_model(self.path)):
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

    def images(self) -> "ImageDataModule":
        """Its own, in its own split."""
        from conceptlight_pipelines.launch import console
        from conceptlight_pipelines.runs.run_split import split_of

        data = self.config.settings.data
        with console.silently():  # `fit` has said what there is to say of them.
            data.prepare_data()
            if (split := split_of(self.path, self.state, data)) is None:
                raise InputError(
                    f"These are not the images that {self.path} was made from. If those have moved, name them with "
                    f"--data.root. If you have changed them, refit first: conceptlight fit --refit {self.path}"
                )
            data.adopt(split)
        return data

    def note_that_test_images_were_seen(self) -> None:
        """Corrections of this run then count as guided by them."""
        with suppress(OSError):
            (self.path / TEST_IMAGES_SEEN).touch()

    @property
    def _config_file(self) -> Path:
        return self.path / "config.yaml"
