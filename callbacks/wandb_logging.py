"""One W&B run for all the stages of a fit."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from lightning.pytorch.loggers import WandbLogger
from lightning.pytorch.utilities import rank_zero_only

from conceptlight.errors import InputError
from conceptlight.files import write_text


@dataclass(frozen=True)
class WandbSettings:
    """Weights & Biases. A setting left at null follows its WANDB_ variable.

    Args:
        project: By default, conceptlight.
        entity: The user or team that owns the run.
        mode: By default, online if you are logged in and otherwise offline.
    """

    project: str | None = None
    entity: str | None = None
    mode: Literal["online", "offline", "disabled"] | None = None

    def resolved_mode(self) -> str:
        """Decided with no prompt and no request."""
        if self.mode in ("offline", "disabled"):
            return self.mode
        import wandb

        # W&B's own settings know of WANDB_MODE and of `wandb offline`.
        try:
            mode = self.mode or wandb.setup(wandb.Settings(silent=True)).settings.mode
        except (ValueError, wandb.Error) as error:
            reason = " ".join(line.strip() for line in str(error).splitlines()[:3])
            raise InputError(f"W&B refuses its settings: {reason}\nCorrect the WANDB_ variables.") from error
        if mode != "online" or wandb.login(prompt=False, verify=False):
            return "offline" if mode == "dryrun" else mode
        if "online" in (self.mode, os.environ.get("WANDB_MODE")):
            raise InputError(
                "W&B is set to online, but you are not logged in. Run `wandb login`, or pass --wandb.mode offline."
            )
        return "offline"


class StagedWandbLogger(WandbLogger):
    """Each Trainer counts steps and epochs from 0. This logger continues the steps and gives each stage its own epoch.

    Attributes:
        step: The highest step logged so far, over all stages.
    """

    def __init__(self, settings: WandbSettings, mode: str, folder: Path, run_id: str) -> None:
        import wandb

        folder = folder.resolve()  # W&B writes from a process of its own, with another working folder.
        super().__init__(
            name=os.environ.get("WANDB_NAME") or folder.name,
            save_dir=folder,
            id=run_id,
            project=settings.project or os.environ.get("WANDB_PROJECT") or "conceptlight",
            entity=settings.entity,
            mode=mode,
            settings=wandb.Settings(silent=True, console="off", x_transaction_log_flush_interval=1),
        )
        # A resumed run repeats part of an epoch, whose steps the log already has.
        self._step_file = folder / "wandb" / "last-step.txt"
        self.step = int(self._step_file.read_text()) if self._step_file.exists() else 0
        self._stage, self._first_step = "", 0

    def begin_stage(self, name: str, first_step: int) -> None:
        self._stage, self._first_step = name, first_step

    @rank_zero_only
    def log_metrics(self, metrics: Mapping[str, Any], step: int | None = None) -> None:
        self.step = max(self.step, self._first_step + (step or 0))
        write_text(self._step_file, str(self.step))
        named = {f"{self._stage}/epoch" if key == "epoch" else key: value for key, value in metrics.items()}
        super().log_metrics(named, self.step)

    def log_picture_table(self, key: str, columns: list[str], rows: Sequence[Sequence[Any]]) -> None:
        """Each row ends with a PIL image."""
        import wandb

        self.log_table(key, columns, [[*cells, wandb.Image(picture)] for *cells, picture in rows])
