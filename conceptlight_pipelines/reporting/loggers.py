"""The user's own Lightning loggers, which a run has beside its W&B log or in its place."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Self

from lightning.pytorch.loggers import CSVLogger, Logger, WandbLogger
from lightning.pytorch.loggers.logger import DummyLogger

from callbacks.wandb_logging import WandbSettings
from conceptlight.errors import InputError
from conceptlight_pipelines.launch.trainers import as_list
from conceptlight_pipelines.runs.run_folder import RunFolder


@dataclass(frozen=True)
class Loggers:
    """What `trainer.logger` asks for.

    Attributes:
        is_default: It is true, which stands for CSV files in the run folder.
        has_our_wandb: False if it is false, or if it holds a `WandbLogger`, which takes the place of ours.
    """

    users: list[Logger]
    is_default: bool
    has_our_wandb: bool

    @classmethod
    def of(cls, given: Any, wandb: WandbSettings) -> Self:
        users = [] if isinstance(given, bool) else as_list(given)
        for each in users:
            if not isinstance(each, Logger):
                raise InputError(f"logger must be a Lightning logger, a list of them, true or false, not {each!r:.80}.")
        has_our_wandb = given is not False and not any(isinstance(each, WandbLogger) for each in users)
        if not has_our_wandb and wandb not in (WandbSettings(), WandbSettings(mode="disabled")):
            raise InputError("wandb.* has no effect while the logger is false or your own WandbLogger. Leave one out.")
        return cls(users, given is True, has_our_wandb)

    @contextmanager
    def opened(self, run: RunFolder, config: Mapping[str, Any], *, is_trial: bool) -> Iterator[list[Logger]]:
        """Every rank enters this. The loggers themselves write on rank 0 alone."""
        default: list[Logger] = [CSVLogger(run.path, name="logs")] if self.is_default else []
        loggers: list[Logger] = [DummyLogger()] if is_trial else self.users or default
        status = "failed"
        try:
            for logger in loggers:
                logger.log_hyperparams(dict(config))
            yield loggers
            for logger in loggers:
                logger.log_metrics(run.metrics)
            status = "success"
        finally:
            for logger in loggers:
                logger.finalize(status)
