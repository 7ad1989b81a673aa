"""`fit` in real processes, one a rank, with faults planted in them. They are forked with the imports done."""

import multiprocessing
import os
import signal
import socket
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial, wraps
from itertools import count
from multiprocessing import forkserver
from pathlib import Path
from pkgutil import resolve_name
from typing import NamedTuple
from unittest.mock import patch

import pytest

from conceptlight_cli import main
from tests.support.helpers import CHECKOUT

needs_linux = pytest.mark.skipif(sys.platform != "linux", reason="forks and signals as Linux does")

STEP = "lightning_modules.base:StageModule.finish_step"
SOLVER = "conceptlight.qp.search:_restart"
SPLITTER = "splitters.monoqpm:MonoQPMSplitter._split_feature"

_PATIENCE = 600


class Fault(NamedTuple):
    """On `rank`, the function at `place` does `action` first at its `call`, counted from 0."""

    place: str
    action: Callable
    call: int = 0
    rank: int = 0
    takes_arguments: bool = False

    def plant(self):
        module, _, path = self.place.partition(":")
        owner, _, name = path.rpartition(".")
        owner = resolve_name(f"{module}:{owner}")
        original, calls = getattr(owner, name), count()

        @wraps(original)
        def faulty(*args, **options):
            if next(calls) == self.call:
                self.action(*args) if self.takes_arguments else self.action()
            return original(*args, **options)

        setattr(owner, name, faulty)


def signal_and_hang(number):
    """As a rank does that is deep in a long piece of work when the signal comes."""
    return partial(_signal_and_hang, number)


def _signal_and_hang(number):
    os.killpg(0, number)
    time.sleep(_PATIENCE)


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_until(condition):
    deadline = time.monotonic() + _PATIENCE
    while not condition():
        assert time.monotonic() < deadline, "It never happened."
        time.sleep(0.02)


def start_forkserver():
    multiprocessing.set_forkserver_preload(
        ["tests.support.jobs", "conceptlight_pipelines.fitting", "torch._dynamo", "matplotlib.figure"]
    )
    with patch.dict(os.environ, PYTHONPATH=str(CHECKOUT), OMP_NUM_THREADS="1"):
        forkserver.ensure_running()


class Job:
    """Started at once. With `slurm`, the ranks get the variables that srun gives its tasks.

    `program` takes the command line's arguments and returns the exit status.
    """

    def __init__(self, *args, ranks=1, faults=(), slurm=False, program=main):
        context = multiprocessing.get_context("forkserver")
        start_forkserver()
        self._logs = tempfile.TemporaryDirectory()
        shared = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port())}
        args = ["fit", *map(str, args), *([] if slurm else [f"--trainer.devices={ranks}"])]
        self.processes = []
        for rank in range(ranks):
            variables = os.environ | shared | (_slurm_task(rank, ranks) if slurm else {"LOCAL_RANK": str(rank)})
            own = [fault for fault in faults if fault.rank == rank]
            self.processes.append(context.Process(target=_run, args=(program, args, variables, own, self._logs.name)))
            self.processes[-1].start()

    def wait(self):
        """Sets `statuses`, `output` and `errors`."""
        try:
            wait_until(lambda: not any(process.is_alive() for process in self.processes))
        finally:
            self.statuses = [process.exitcode for process in self.processes]
            if None in self.statuses:
                self.kill()
        self.output, self.errors = (Path(self._logs.name, name).read_text() for name in "12")
        return self

    def succeed(self):
        assert set(self.wait().statuses) == {0}, self.output + self.errors
        return self

    def kill(self):
        for process in self.processes:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def _slurm_task(rank, n_ranks):
    numbers = {"JOB_ID": 4711, "NTASKS": n_ranks, "NTASKS_PER_NODE": n_ranks, "NNODES": 1, "NODEID": 0}
    task = numbers | {"PROCID": rank, "LOCALID": rank, "JOB_NAME": "train", "NODELIST": "127.0.0.1"}
    return {f"SLURM_{name}": str(value) for name, value in task.items()}


def _run(program, args, variables, faults, logs):
    os.setsid()
    os.environ.clear()
    os.environ.update(variables)
    multiprocessing.set_start_method("fork", force=True)
    for descriptor in (1, 2):
        os.dup2(os.open(f"{logs}/{descriptor}", os.O_WRONLY | os.O_CREAT | os.O_APPEND), descriptor)
    for fault in faults:
        fault.plant()
    sys.exit(program(args))
