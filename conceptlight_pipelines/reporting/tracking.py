"""Opening and closing the run's W&B log, and telling the user where to see it."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

from callbacks.wandb_logging import StagedWandbLogger, WandbSettings, parts
from callbacks.wandb_logging.workspace import Workspace
from conceptlight import distributed
from conceptlight_pipelines.runs.run_folder import RunFolder

log = logging.getLogger("conceptlight")


@contextmanager
def tracking(
    settings: WandbSettings, mode: str, run: RunFolder, config: Mapping[str, Any], workspace: Workspace | None = None
) -> Iterator[StagedWandbLogger | None]:
    """Every rank gets a logger, as Lightning expects, even if W&B does not start. Only rank 0's is connected."""
    if mode == "disabled":
        distributed.on_first_rank(lambda: _check_earlier_parts(run))
        try:
            yield None
        finally:
            if distributed.rank() == 0:
                parts.say_how_to_upload(run.path)
        return
    logger = StagedWandbLogger(settings, run.path, run.state.wandb_id)
    with ExitStack() as stack:
        distributed.on_first_rank(lambda: stack.enter_context(logger.connected(_mode_of_next_part(mode, run))))
        logger.log_hyperparams(dict(config))
        if workspace:
            distributed.on_first_rank(lambda: logger.show_workspace(workspace))
        yield logger
        logger.close(0)


def _check_earlier_parts(run: RunFolder) -> None:
    for part in parts.waiting_logs(run.path):
        parts.refuse_settings_file(run.path)  # The sync command may be run from inside the folder.
        if part.stem == f"run-{run.state.wandb_id}":  # Another program may log to the same folder.
            parts.mend(part)


def _mode_of_next_part(mode: str, run: RunFolder) -> str:
    parts.refuse_settings_file(run.path)
    _check_earlier_parts(run)
    if mode == "online" and parts.waiting_logs(run.path):
        # The server only appends, so old rows would land after new ones, and old values would become the summary.
        log.warning("W&B stays offline, since an earlier part of this run has to be uploaded first.")
        return "offline"
    return mode
