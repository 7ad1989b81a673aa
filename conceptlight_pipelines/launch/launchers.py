"""Making the Trainer's devices agree with the ranks that torchrun or SLURM has started."""

import os
import signal
from collections.abc import Sequence
from typing import Any

from lightning.pytorch.plugins.environments import (
    ClusterEnvironment,
    LightningEnvironment,
    SLURMEnvironment,
    TorchElasticEnvironment,
)

from conceptlight.errors import InputError


def adopt_the_launchers_ranks(arguments: dict[str, Any]) -> None:
    """Fill in `devices` and `num_nodes`. Left to itself, Lightning would run a whole job in each process on a CPU."""
    has_environment = any(isinstance(plugin, ClusterEnvironment) for plugin in arguments["plugins"])
    if TorchElasticEnvironment.detect():
        launcher, n_ranks = "torchrun", int(os.environ["WORLD_SIZE"])
        n_nodes = n_ranks // int(os.environ["LOCAL_WORLD_SIZE"])
    elif SLURMEnvironment.detect():
        launcher, n_ranks, n_nodes = "SLURM", int(os.environ["SLURM_NTASKS"]), int(os.environ.get("SLURM_NNODES", 1))
        if n_ranks == 1:  # One task, perhaps with several GPUs: the other ranks are ours to start.
            arguments["plugins"] += [] if has_environment else [LightningEnvironment()]
            return
    else:
        return
    if arguments["devices"] == "auto":
        arguments["devices"] = n_ranks // n_nodes
    if arguments["num_nodes"] == 1:
        arguments["num_nodes"] = n_nodes
    devices = str(arguments["devices"])
    if arguments["num_nodes"] != n_nodes or (devices.isdigit() and int(devices) * n_nodes != n_ranks):
        raise InputError(
            f"{launcher} has started {n_ranks} ranks on {n_nodes} nodes, but trainer.devices is {devices} and "
            f"trainer.num_nodes is {arguments['num_nodes']}. Leave both out, and they follow {launcher}."
        )


def requeue_signal(plugins: Sequence[object]) -> int | None:
    """On which a SLURM job is to be requeued. The user may have set it in a `SLURMEnvironment` among the `plugins`."""
    own = next((each for each in plugins if isinstance(each, SLURMEnvironment)), None)
    if own:
        return own.requeue_signal if own.auto_requeue else None
    return getattr(signal, "SIGUSR1", None) if "SLURM_JOB_ID" in os.environ else None
