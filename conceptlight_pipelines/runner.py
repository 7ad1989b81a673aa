"""Running a list of stages, which hand over to each other through the run folder."""

import logging
import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import torch
from lightning import seed_everything
from torch import Tensor

from callbacks.wandb_logging import StagedWandbLogger
from conceptlight import distributed
from conceptlight.io.files import write_tensors
from conceptlight.runs.study import Study
from conceptlight_pipelines.launch.trainers import Trainers
from conceptlight_pipelines.runs.run_folder import RunFolder, read_stage_result

log = logging.getLogger("conceptlight")


@dataclass(frozen=True)
class Context:
    """Where a stage works, and on which devices.

    Attributes:
        done_before: The stages that an earlier process has run.
    """

    run: RunFolder
    trainers: Trainers
    logger: StagedWandbLogger | None
    seed: int
    stage: str = ""
    done_before: frozenset[str] = frozenset()

    @property
    def study(self) -> Study:
        return Study(self.run.path / "study")

    @property
    def device(self) -> torch.device:
        return self.trainers.device

    def progress_title(self, split: str) -> str | None:
        return f"{split} images" if self.trainers.shows_progress else None

    def log(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        """For all that a stage logs outside a Trainer."""
        for logger in filter(None, [*self.trainers.loggers, self.logger]):
            logger.log_metrics(dict(metrics), step)


@dataclass(frozen=True)
class Stage:
    """`work` runs on every rank, leaves its results in the run folder, and returns its part of `metrics.json`."""

    name: str
    title: str
    work: Callable[[Context], dict[str, float]]


def run_stages(stages: Sequence[Stage], context: Context, again: str | None = None) -> None:
    """Those that are not yet done, and the one that `again` names."""
    done = frozenset(context.run.state.stages) - {again}
    for number, stage in enumerate(stages, start=1):
        log.info("[%d/%d] %s%s", number, len(stages), stage.title, ": done before" if stage.name in done else "")
        if stage.name not in done:
            _run(stage, replace(context, stage=stage.name, done_before=done))


def _run(stage: Stage, context: Context) -> None:
    run, logger = context.run, context.logger
    # A seed for each stage makes it the same whether or not the stages before it ran in this process.
    seed_everything(zlib.crc32(f"{context.seed} {stage.name}".encode()), verbose=False)
    if logger:
        logger.begin_stage(stage.name, run.state.step)
    run.state.stages[stage.name] = stage.work(context)
    run.state.step = logger.step if logger else run.state.step
    distributed.on_first_rank(lambda: run.finish_stage(stage.name))


def write_result(path: Path, tensors: Mapping[str, Tensor]) -> None:
    distributed.on_first_rank(lambda: write_tensors(path, dict(tensors)))


def read_result(path: Path) -> dict[str, Tensor]:
    """Rank 0 reads for all, so the others need not see the run folder, or a network filesystem's latest state."""
    return distributed.on_first_rank(lambda: read_stage_result(path))
