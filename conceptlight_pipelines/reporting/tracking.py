"""Opening and closing the run's W&B log, and telling the user where to see it."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from callbacks import wandb_parts
from callbacks.wandb_logging import StagedWandbLogger, WandbSettings, say_how_to_upload
from conceptlight import distributed
from conceptlight_pipelines.runs.run_folder import RunFolder

log = logging.getLogger("conceptlight")

_FINISH_SECONDS = 120.0
_ABORT_SECONDS = 15.0  # A scheduler that has asked the job to stop will soon kill it.


@contextmanager
def tracking(
    settings: WandbSettings, mode: str, run: RunFolder, config: Mapping[str, Any]
) -> Iterator[StagedWandbLogger | None]:
    """Every rank gets a logger, as Lightning expects, even if W&B does not start. Only rank 0's is connected."""
    if mode == "disabled":
        distributed.on_first_rank(lambda: _check_earlier_parts(run))
        try:
            yield None
        finally:
            if distributed.rank() == 0:
                say_how_to_upload(run.path)
        return
    logger = StagedWandbLogger(settings, run.path, run.state.wandb_id)
    exit_code, seconds = 1, _ABORT_SECONDS
    try:
        distributed.on_first_rank(lambda: _connect(logger, mode, run))
        logger.log_hyperparams(dict(config))
        yield logger
        exit_code, seconds = 0, _FINISH_SECONDS
    finally:
        logger.close(exit_code, seconds)


def _check_earlier_parts(run: RunFolder) -> None:
    for part in wandb_parts.waiting_logs(run.path):
        wandb_parts.refuse_settings_file(run.path)  # The sync command may be run from inside the folder.
        if part.stem == f"run-{run.state.wandb_id}":  # Another program may log to the same folder.
            wandb_parts.mend(part)


def _connect(logger: StagedWandbLogger, mode: str, run: RunFolder) -> None:
    wandb_parts.refuse_settings_file(run.path)
    _check_earlier_parts(run)
    if mode == "online" and wandb_parts.waiting_logs(run.path):
        # The server only appends, so old rows would land after new ones, and old values would become the summary.
        log.warning("W&B stays offline, since an earlier part of this run has to be uploaded first.")
        mode = "offline"
    logger.connect(mode)
