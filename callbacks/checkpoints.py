"""A checkpoint after each epoch, from which an interrupted stage goes on."""

import io
import logging
import pickle
import zipfile
from pathlib import Path
from typing import Any

import torch
from lightning import LightningModule, Trainer
from lightning.pytorch.callbacks import Checkpoint
from lightning.pytorch.plugins.io import CheckpointIO

from conceptlight import distributed
from conceptlight.errors import InputError, some_of
from conceptlight.io.files import replacing

log = logging.getLogger("conceptlight")

_LAST, _PREVIOUS = "last.ckpt", "previous.ckpt"


class EpochCheckpoint(Checkpoint):
    """Saves each epoch as last.ckpt. Lightning runs a `Checkpoint` after the other callbacks, so it holds their state.

    `ModelCheckpoint` cannot keep two epochs under the fixed names of the run folder's format. It also stores the
    paths that it will delete in the checkpoint, which may be a stranger's.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        trainer.save_checkpoint(self.folder / _LAST, weights_only=False, storage_options=self.folder / _PREVIOUS)

    def on_save_checkpoint(self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]) -> None:
        checkpoint["should_stop"] = bool(trainer.should_stop)  # Lightning forgets that a stage had stopped early.

    def on_load_checkpoint(self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]) -> None:
        trainer.should_stop = checkpoint.get("should_stop", False)
        # Lightning restores `current_epoch` only after the loader's workers have begun to fetch epoch 0's batches.
        epochs_done = checkpoint["loops"]["fit_loop"]["epoch_progress"]["current"]["processed"]
        trainer.fit_loop.epoch_progress.current.completed = epochs_done


def newest_whole_checkpoint(folder: Path) -> Path | None:
    """A damaged one is set aside, with a warning."""
    for path in (folder / _LAST, folder / _PREVIOUS):
        if path.exists():
            if _is_whole(path):
                return path
            log.warning("%s is damaged, so the stage goes on from an earlier point.", path)
            path.replace(path.with_suffix(".damaged"))
    return None


def remove_checkpoints(folder: Path) -> None:
    for path in (folder / _LAST, folder / _PREVIOUS):
        path.unlink(missing_ok=True)
        path.with_suffix(".damaged").unlink(missing_ok=True)


class AtomicCheckpointIO(CheckpointIO):
    """Lightning's own writer goes through the system's temporary folder, and so is not atomic on other filesystems."""

    def save_checkpoint(self, checkpoint: dict[str, Any], path: str | Path, storage_options: Any = None) -> None:
        """`storage_options` may be a path, under which the file that is replaced is kept."""
        buffer = io.BytesIO()  # Writing to the file itself, torch would report a full disk as a failed assertion.
        torch.save(checkpoint, buffer)
        with replacing(Path(path)) as temporary:
            temporary.write_bytes(buffer.getbuffer())
            if refused := torch.serialization.get_unsafe_globals_in_checkpoint(temporary):
                raise InputError(
                    f"A checkpoint would hold {some_of(sorted(refused))}, which cannot be loaded safely, so the run "
                    "could not be resumed. Make each of trainer.callbacks store only tensors and plain Python values."
                )
            if storage_options and Path(path).exists():
                Path(path).replace(storage_options)

    def load_checkpoint(
        self, path: str | Path, map_location: Any = None, weights_only: bool | None = None
    ) -> dict[str, Any]:
        return distributed.on_first_rank(lambda: _load(Path(path)))

    def remove_checkpoint(self, path: str | Path) -> None:
        Path(path).unlink(missing_ok=True)


def _load(path: Path) -> dict[str, Any]:
    """Tensors and plain data only, and no hyperparameters: Lightning may import a name that those hold."""
    checkpoint = torch.load(path, map_location="cpu", weights_only=True)
    return {key: value for key, value in checkpoint.items() if "hyper_parameters" not in key and "hparams" not in key}


def _is_whole(path: Path) -> bool:
    try:
        with zipfile.ZipFile(path) as archive:  # torch stores checksums, but does not check them.
            return archive.testzip() is None and "state_dict" in _load(path)
    except (zipfile.BadZipFile, pickle.UnpicklingError, RuntimeError, EOFError, ValueError, AttributeError):
        return False
