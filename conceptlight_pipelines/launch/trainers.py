"""A new Trainer for each stage, all in one group of processes."""

import logging
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from lightning import Callback, Trainer
from lightning.fabric.utilities.exceptions import MisconfigurationException
from lightning.pytorch.callbacks import ProgressBar
from lightning.pytorch.loggers import Logger
from lightning.pytorch.plugins import LayerSync
from lightning.pytorch.strategies import DDPStrategy, SingleDeviceStrategy

from callbacks.checkpoints import AtomicCheckpointIO, EpochCheckpoint
from callbacks.gradient_sums import OrderFreeFirstSum
from callbacks.progress import EpochProgress
from conceptlight.errors import InputError, require_at_least
from conceptlight_pipelines.launch.batch_norm import SyncBatchNormWithActivations
from conceptlight_pipelines.launch.hardware import native_precision
from conceptlight_pipelines.launch.launchers import adopt_the_launchers_ranks

log = logging.getLogger("conceptlight")


class Trainers:
    """Turns the `trainer` group into Trainers.

    Args:
        arguments: Gives that group with new objects at each call, since a strategy or callback serves one Trainer.
    """

    def __init__(self, arguments: Callable[[], dict[str, Any]]) -> None:
        self._arguments = arguments
        given = self._given()
        self.is_trial = bool(given["fast_dev_run"])
        self.shows_progress = given["enable_progress_bar"] is not False
        self._max_epochs = None if given["max_epochs"] == -1 else given["max_epochs"]
        require_at_least(1, {"trainer.max_epochs": self._max_epochs})
        if 0 in (given["max_steps"], given["limit_train_batches"]):
            raise InputError("trainer.max_steps and trainer.limit_train_batches cannot be 0: every stage must train.")
        given.update(logger=False, sync_batchnorm=False)
        try:
            self._launcher = Trainer(**given)
        except (MisconfigurationException, ValueError, TypeError, RuntimeError, ImportError) as error:
            raise InputError(f"The trainer settings do not work here: {error}") from error
        _check_supported(self._launcher)
        self.device: torch.device = self._launcher.strategy.root_device
        self.world_size = self._launcher.world_size
        self.is_first_rank = self._launcher.is_global_zero
        self.rank, self.node = self._launcher.global_rank, self._launcher.node_rank
        self.environment = self._launcher._accelerator_connector.cluster_environment
        self.starts_others = self.world_size > 1 and not self.environment.creates_processes_externally
        self.is_alone_at_first = self.world_size == 1 or (self.starts_others and self._launcher.num_nodes == 1)
        for key in ("limit_val_batches", "limit_test_batches", "limit_predict_batches", "num_sanity_val_steps"):
            if given[key] is not None and self.is_first_rank:
                log.warning("trainer.%s has no effect: evaluation runs in callbacks, on whole splits.", key)
        self.precision = self._launcher.precision if given["precision"] else native_precision(self.device)
        if self.device.type == "cuda" and given["deterministic"] is None and not given["benchmark"]:
            # A GPU's fastest kernels add in a varying order. This is set here, for the stages with no Trainer too.
            os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
            torch.use_deterministic_algorithms(True, warn_only=True)

    def launch(self) -> None:
        """Start the other ranks if that is ours to do, and connect them: not every stage has a Trainer."""
        strategy = self._launcher.strategy
        try:
            if strategy.launcher is None:
                strategy.setup_environment()
            else:
                strategy.launcher.launch(strategy.setup_environment, trainer=self._launcher)
        except (ValueError, RuntimeError) as error:
            raise InputError(
                f"The ranks could not connect: {error}\n"
                "Check trainer.devices, trainer.num_nodes, MASTER_ADDR and MASTER_PORT."
            ) from error

    def epochs(self, wanted: int) -> int:
        """A stage's epochs, under the cap of `trainer.max_epochs`."""
        return min(wanted, 1 if self.is_trial else self._max_epochs or wanted)

    def new(
        self, epochs: int, first: Sequence[Callback], last: Sequence[Callback], logger: Logger | None, folder: Path
    ) -> Trainer:
        """The user's callbacks run after `first`, which log what they monitor, and before `last`, which evaluate."""
        arguments = self._given()
        callbacks = [*first, OrderFreeFirstSum(), *arguments["callbacks"], *last]
        if self.shows_progress and not any(isinstance(callback, ProgressBar) for callback in callbacks):
            callbacks.insert(0, EpochProgress())
        if arguments["enable_checkpointing"] is not False and not self.is_trial:
            callbacks.append(EpochCheckpoint(folder))
        arguments.update(
            max_epochs=self.epochs(epochs),
            precision=self.precision,
            callbacks=callbacks,
            logger=logger or False,
            plugins=[AtomicCheckpointIO(), *arguments["plugins"]],
            default_root_dir=folder,
            use_distributed_sampler=False,
            sync_batchnorm=arguments["sync_batchnorm"] and self.device.type == "cuda" and self.world_size > 1,
        )
        if arguments["sync_batchnorm"] and not any(isinstance(plugin, LayerSync) for plugin in arguments["plugins"]):
            arguments["plugins"].append(SyncBatchNormWithActivations())
        trainer = Trainer(**arguments)
        trainer._signal_connector.register_signal_handlers = lambda: None  # type: ignore[method-assign]  # see `signals`
        return trainer

    def _given(self) -> dict[str, Any]:
        given = self._arguments()
        given.update(callbacks=_as_list(given["callbacks"]), plugins=_as_list(given["plugins"]))
        adopt_the_launchers_ranks(given)
        return given


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]


def _check_supported(trainer: Trainer) -> None:
    strategy = trainer.strategy
    # Spawned and forked ranks end with their Trainer, and take with them what the next stage needs.
    is_ddp = isinstance(strategy, DDPStrategy) and strategy._start_method == "popen"
    if not (is_ddp or isinstance(strategy, SingleDeviceStrategy)):
        raise InputError(
            "trainer.strategy: the stages need ranks that outlive one Trainer, which ddp_spawn, ddp_fork and the "
            "sharded strategies do not give. Use --trainer.strategy ddp, or in a notebook --trainer.devices 1."
        )
    if trainer.precision not in ("32-true", "bf16-mixed", "16-mixed"):
        raise InputError(
            f"trainer.precision is {trainer.precision}, but calibration needs fp32 weights. "
            "Use 32-true, bf16-mixed or 16-mixed, or leave it out to follow the hardware."
        )
