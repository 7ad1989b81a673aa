"""Opening and closing the run's W&B log, and telling the user where to see it."""

import logging
import shlex
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from callbacks.wandb_logging import StagedWandbLogger, WandbSettings
from conceptlight import distributed
from conceptlight.errors import InputError
from conceptlight_cli.run_folder import RunFolder

log = logging.getLogger("conceptlight")


@contextmanager
def tracking(
    settings: WandbSettings, mode: str, run: RunFolder, config: Mapping[str, Any]
) -> Iterator[StagedWandbLogger | None]:
    """Every rank gets a logger, as Lightning expects, and only rank 0's is connected."""
    if mode == "disabled":
        yield None
        return
    logger = StagedWandbLogger(settings, mode, run.path, run.state.wandb_id)
    distributed.on_first_rank(lambda: _connect(logger, config))
    if distributed.rank() != 0:
        yield logger
        return
    if mode == "online":
        log.info("W&B: %s", logger.experiment.url)
    exit_code = 1
    try:
        yield logger
        exit_code = 0
    finally:
        logger.experiment.finish(exit_code)  # Lightning's `finalize` leaves the run open.
        if mode == "offline":
            # Each resumption is a part of its own, and one command must carry them all.
            log.info("W&B was offline. To upload: wandb sync %s/offline-run-*", shlex.quote(str(run.path / "wandb")))


def _connect(logger: StagedWandbLogger, config: Mapping[str, Any]) -> None:
    import wandb

    try:
        logger.log_hyperparams(dict(config))
    except wandb.Error as error:
        raise InputError(f"W&B did not start: {error}\nCheck wandb.project, wandb.entity and wandb.mode.") from error
