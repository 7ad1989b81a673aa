"""A checkpoint after each epoch, from which an interrupted stage goes on."""

from pathlib import Path
from typing import Any

import torch
from lightning import LightningModule, Trainer
from lightning.pytorch.callbacks import Checkpoint
from lightning.pytorch.plugins.io import CheckpointIO

from callbacks.base import is_last_epoch
from conceptlight.files import replacing


class EpochCheckpoint(Checkpoint):
    """Overwrites one file. Lightning runs a `Checkpoint` after the other callbacks, so it holds their new state."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        # Resumed with no epoch left, Lightning would skip the hooks that evaluate the final model.
        if not is_last_epoch(trainer):
            trainer.save_checkpoint(self.path, weights_only=False)


class AtomicCheckpointIO(CheckpointIO):
    """Lightning's own writer goes through the system's temporary folder, and so is not atomic on other filesystems."""

    def save_checkpoint(self, checkpoint: dict[str, Any], path: str | Path, storage_options: Any = None) -> None:
        with replacing(Path(path)) as temporary:
            torch.save(checkpoint, temporary)

    def load_checkpoint(
        self, path: str | Path, map_location: Any = None, weights_only: bool | None = None
    ) -> dict[str, Any]:
        return torch.load(path, map_location="cpu", weights_only=True)

    def remove_checkpoint(self, path: str | Path) -> None:
        Path(path).unlink(missing_ok=True)
