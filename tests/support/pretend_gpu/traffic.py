"""What one training step exchanges and waits for, on any number of ranks that one process stands for."""

import copy
import os
from collections import Counter
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace
from typing import NamedTuple
from unittest.mock import patch

import torch
import torch.distributed as dist
from lightning import Callback
from lightning.pytorch.trainer.connectors import data_connector
from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import allreduce_hook
from torch.testing._internal.distributed.fake_pg import FakeStore
from torch.utils._python_dispatch import TorchDispatchMode

from conceptlight_pipelines.launch.batching import Batching
from conceptlight_pipelines.launch.trainers import Trainers
from tests.support.helpers import config_of

_STEP = 2
"""Counted from 0. DDP regroups its gradients in the step before."""


class Traffic(NamedTuple):
    """Of one rank, by the operations' names."""

    collectives: Counter
    waits: Counter


class _Counter(Callback, TorchDispatchMode):
    """From the start of one step to the start of the next. It hears the collectives that are called from C++ too."""

    def __init__(self, gpu):
        TorchDispatchMode.__init__(self)
        self.gpu, self.collectives, self.traffic = gpu, Counter(), None

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        if function.namespace == "c10d":
            self.collectives[function.overloadpacket.__name__.strip("_")] += 1
        return function(*args, **(kwargs or {}))

    def on_train_start(self, trainer, module):
        if trainer.world_size == 2 and dist.get_backend() == "fake":  # With more ranks there is a hook already.
            trainer.strategy.model.register_comm_hook(None, allreduce_hook)  # DDP's own sum, in Python.

    def on_train_batch_start(self, trainer, module, batch, batch_idx):
        if batch_idx == _STEP:
            self.gpu.reads.clear()
            self.__enter__()
        elif batch_idx == _STEP + 1:
            self.__exit__(None, None, None)
            self.traffic = Traffic(self.collectives, Counter(self.gpu.reads))
            raise _CountedError


class _CountedError(Exception):
    pass


@contextmanager
def as_first_of(n_ranks):
    """Of a group whose other ranks do not exist. Its collectives return at once."""
    if n_ranks == 1:
        yield
        return
    dist.distributed_c10d.init_process_group("fake", rank=0, world_size=n_ranks, store=FakeStore())
    name = next(filter(vars(dist).__contains__, ["all_gather_single", "all_gather_into_tensor"]))
    gather = getattr(dist, name)

    def all_reduce(tensor, *rest, **options):
        """The fake group's own future holds no result, and DDP needs one."""
        dist.distributed_c10d.all_reduce(tensor, *rest, **options)  # Unchecked: DDP's buckets have no pretend device.
        (done := torch.futures.Future()).set_result([tensor])
        return SimpleNamespace(get_future=lambda: done)

    try:
        with (
            patch.dict(os.environ, LOCAL_RANK="0"),
            patch.object(data_connector, "_InfiniteBarrier", nullcontext),  # It would wait in a real group of its own.
            patch.object(dist, name, lambda output, *rest, **options: gather(output.view(-1), *rest, **options)),
            patch.object(dist, "all_reduce", all_reduce),
        ):
            yield
    finally:
        dist.destroy_process_group()


def traffic_of_a_step(gpu, module, data, arguments, n_ranks):
    """Under the Trainer that a fit with these arguments would give a copy of `module` on so many pretend GPUs."""
    quiet = ["--trainer.enable_progress_bar=false", "--trainer.enable_checkpointing=false"]
    settings = config_of(*arguments, *quiet, "--trainer.accelerator=cuda", f"--trainer.devices={n_ranks}").settings
    with as_first_of(n_ranks), TemporaryDirectory() as folder:
        trainers, module = Trainers(settings.trainer, batching=Batching.of(settings)), copy.deepcopy(module)
        module.settings = replace(trainers.batching.of_stage(module.settings), min_steps=_STEP + 2)
        trainer = trainers.new(module.settings.epochs, [counter := _Counter(gpu)], [], None, Path(folder))
        trainer.limit_val_batches = 0
        with suppress(_CountedError):
            trainer.fit(module, datamodule=data)
    return counter.traffic
