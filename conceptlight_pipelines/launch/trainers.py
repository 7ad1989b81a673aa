"""A new Trainer for each stage, all in one group of processes."""

import logging
import os
import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import torch
from lightning import Callback, Trainer
from lightning.fabric.utilities.exceptions import MisconfigurationException
from lightning.pytorch.callbacks import ProgressBar
from lightning.pytorch.loggers import Logger
from lightning.pytorch.plugins import LayerSync
from lightning.pytorch.strategies import DDPStrategy, SingleDeviceStrategy

from callbacks.checkpoints import AtomicCheckpointIO, EpochCheckpoint
from callbacks.gradient_sums import OrderFreeFirstSum
from callbacks.progress import EpochBar, EpochLines
from conceptlight import distributed
from conceptlight.errors import InputError, require_at_least
from conceptlight_pipelines.launch.batch_norm import SyncBatchNormWithActivations
from conceptlight_pipelines.launch.batching import LEAST_IMAGES_ON_A_GPU, Batching
from conceptlight_pipelines.launch.ddp import streamline
from conceptlight_pipelines.launch.hardware import native_precision
from conceptlight_pipelines.launch.launchers import adopt_the_launchers_ranks, requeue_signal
from conceptlight_pipelines.launch.users_callbacks import MonitoredKeys, UsersCallbacks

log = logging.getLogger("conceptlight")

_DEFAULT_BATCHING = Batching()


@dataclass(frozen=True)
class TrainerSettings:
    """The `trainer` group, whose keys are those of Lightning's Trainer.

    Attributes:
        arguments: Gives them with new objects at each call, since a strategy or callback serves one Trainer.
        logger: As the Trainer takes it. One logger serves all stages.
    """

    that_matter: ClassVar = (
        *("max_epochs", "min_epochs", "max_steps", "min_steps", "max_time", "limit_train_batches", "precision"),
        *("accumulate_grad_batches", "gradient_clip_val", "gradient_clip_algorithm", "callbacks", "sync_batchnorm"),
    )
    decided_elsewhere: ClassVar = {
        "default_root_dir": "Use --run_dir.",
        "use_distributed_sampler": "The datamodule deals images to the devices itself, without padding.",
        "overfit_batches": "Use --trainer.limit_train_batches or --data.classes.",
        "val_check_interval": "Use --conformal.every_n_epochs and --split.every_n_epochs.",
        "check_val_every_n_epoch": "Use --conformal.every_n_epochs and --split.every_n_epochs.",
        "barebones": "Pass --wandb.mode disabled and --trainer.enable_progress_bar false.",
    }

    arguments: Callable[[], dict[str, Any]]
    logger: Logger | Iterable[Logger] | bool | None


class Trainers:
    """Turns the `trainer` group into Trainers. `callbacks` are a Python caller's, beside those of the settings.

    Attributes:
        loggers: The user's own, which every Trainer gets.
        batching: The recipe's, which limits how many GPUs are taken unasked.
        chooses_devices: Whether neither the settings nor a launcher has named the devices.
        n_found: How many of this node's devices Lightning would take.
    """

    def __init__(
        self, settings: TrainerSettings, callbacks: Sequence[Callback] = (), batching: Batching = _DEFAULT_BATCHING
    ) -> None:
        self._arguments, self._callbacks = settings.arguments, UsersCallbacks(callbacks)
        self.loggers: list[Logger] = []
        self._devices: int | None = None
        given = self._given()
        self.is_trial = bool(given["fast_dev_run"])
        self.shows_progress = given["enable_progress_bar"] is not False
        self._max_epochs = None if given["max_epochs"] == -1 else given["max_epochs"]
        require_at_least(1, {"trainer.max_epochs": self._max_epochs})
        if 0 in (given["max_steps"], given["limit_train_batches"]):
            raise InputError("trainer.max_steps and trainer.limit_train_batches cannot be 0: every stage must train.")
        self.users_callbacks: list[Callback] = given["callbacks"]
        self._launcher = _only_for_launching(given)
        self.chooses_devices, self.n_found = given["devices"] == "auto", self._launcher.num_devices
        if self.chooses_devices and self.n_found > (most := batching.most_gpus(self._launcher.num_nodes)):
            self._devices = most
            self._launcher = _only_for_launching(self._given())
        _check_supported(self._launcher)
        self.device: torch.device = self._launcher.strategy.root_device
        self.world_size = self._launcher.world_size
        self.batching = batching.on_devices(self.world_size)
        self.is_first_rank = self._launcher.is_global_zero
        self.rank, self.node = self._launcher.global_rank, self._launcher.node_rank
        if distributed.world_size() not in (1, self.world_size):
            raise InputError(
                f"This process is one of {distributed.world_size()} ranks, but trainer.devices gives "
                f"{self.world_size}. Set it to their number."
            )
        environment = getattr(self._launcher.strategy, "cluster_environment", None)
        self.starts_others = self.world_size > 1 and not (environment and environment.creates_processes_externally)
        self.requeue_signal = requeue_signal([environment, *given["plugins"]])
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
        if self.starts_others and not Path(getattr(sys.modules["__main__"], "__file__", "")).is_file():
            raise InputError("The other ranks are started by running your script again. Use one, or trainer.devices 1.")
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

    def say_how_devices_are_used(self) -> None:
        batching, n_ranks = self.batching, self.world_size
        if batching.scaling.factor != 1:
            log.info("Batches are %s times the recipe's, with learning rates to match.", batching.scaling.factor)
        if self.device.type != "cuda":
            return
        remedy = "add --config many_gpus.yaml for a batch that grows with them"
        if self._devices:
            log.info(
                "Using %d of %d GPUs, so that each gets at least %d images of a batch of %d. To use all, run `sweep`, "
                "which trains one seed or size on each GPU, or %s.",
                *(self._devices, self.n_found, LEAST_IMAGES_ON_A_GPU, batching.smallest, remedy),
            )
        elif n_ranks > 1 and batching.smallest < LEAST_IMAGES_ON_A_GPU * n_ranks:
            log.warning(
                "A batch of %d images leaves each of %d GPUs fewer than %d, so fewer GPUs may be faster. Use fewer, "
                "or %s.",
                *(batching.smallest, n_ranks, LEAST_IMAGES_ON_A_GPU, remedy),
            )

    def has_lost_a_rank(self) -> bool:
        """Whether one that this process started has ended."""
        return any(each.poll() is not None for each in getattr(self._launcher.strategy.launcher, "procs", []))

    def epochs(self, wanted: int) -> int:
        """A stage's epochs, under the cap of `trainer.max_epochs`."""
        return min(wanted, 1 if self.is_trial else self._max_epochs or wanted)

    def new(
        self, epochs: int, first: Sequence[Callback], last: Sequence[Callback], logger: Logger | None, folder: Path
    ) -> Trainer:
        """The user's callbacks run after `first`, which log what they monitor, and before `last`, which evaluate."""
        arguments = self._given()
        callbacks = [*first, OrderFreeFirstSum(), *arguments["callbacks"], *last, MonitoredKeys(arguments["callbacks"])]
        if self.shows_progress and not any(isinstance(callback, ProgressBar) for callback in callbacks):
            callbacks = [EpochBar(), EpochLines(), *callbacks]
        if arguments["enable_checkpointing"] is not False and not self.is_trial:
            callbacks.append(EpochCheckpoint(folder))
        arguments.update(
            max_epochs=self.epochs(epochs),
            precision=self.precision,
            callbacks=callbacks,
            logger=[*self.loggers, *filter(None, [logger])] or False,
            plugins=[AtomicCheckpointIO(), *arguments["plugins"]],
            default_root_dir=folder,
            use_distributed_sampler=False,
            sync_batchnorm=arguments["sync_batchnorm"] and self.device.type == "cuda" and self.world_size > 1,
        )
        if arguments["sync_batchnorm"] and not any(isinstance(plugin, LayerSync) for plugin in arguments["plugins"]):
            arguments["plugins"].append(SyncBatchNormWithActivations())
        trainer = Trainer(**arguments)
        trainer._signal_connector.register_signal_handlers = lambda: None  # type: ignore[method-assign]  # see `signals`
        streamline(trainer)
        return trainer

    def _given(self) -> dict[str, Any]:
        given = self._arguments()
        callbacks = [*as_list(given["callbacks"]), *self._callbacks.afresh()]
        given.update(callbacks=callbacks, plugins=as_list(given["plugins"]))
        adopt_the_launchers_ranks(given)
        return given | ({"devices": self._devices} if self._devices else {})


def as_list(value: Any) -> list[Any]:
    """Lightning takes one object, several or none."""
    return list(value) if isinstance(value, list | tuple) else [] if value is None else [value]


def _only_for_launching(given: dict[str, Any]) -> Trainer:
    own: dict[str, Any] = {"logger": False, "sync_batchnorm": False, "callbacks": [*given["callbacks"]]}
    try:
        return Trainer(**given | own)
    except (MisconfigurationException, ValueError, TypeError, RuntimeError, ImportError) as error:
        raise InputError(f"The trainer settings do not work here: {error}") from error


def _check_supported(trainer: Trainer) -> None:
    strategy = trainer.strategy
    # Spawned and forked ranks end with their Trainer, and take with them what the next stage needs.
    is_ddp = isinstance(strategy, DDPStrategy) and strategy._start_method == "popen"
    if not (is_ddp or isinstance(strategy, SingleDeviceStrategy)):
        raise InputError(
            "trainer.strategy: the stages need ranks that outlive one Trainer, which ddp_spawn, ddp_fork and the "
            "sharded strategies do not give. In a notebook, set trainer.devices to 1. "
            "Otherwise use --trainer.strategy ddp."
        )
    if trainer.precision not in ("32-true", "bf16-mixed", "16-mixed"):
        raise InputError(
            f"trainer.precision is {trainer.precision}, but calibration needs fp32 weights. "
            "Use 32-true, bf16-mixed or 16-mixed, or leave it out to follow the hardware."
        )
