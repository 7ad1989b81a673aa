"""The processes in which a sweep's fits run, and the GPUs that they share out."""

import io
import os
import socket
import subprocess
import sys
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import IO, Any, TextIO

_STOP_SECONDS = 30
_LAST_LINES_SECONDS = 5  # A process that the fit has started, such as W&B's service, may keep the pipe open.


@dataclass(frozen=True)
class GPU:
    """One of the `n_in_all` that this process sees, under its name in CUDA_VISIBLE_DEVICES."""

    name: str
    n_in_all: int

    @property
    def lock_name(self) -> str:
        """Other nodes may share the folder, and SLURM numbers each job's GPUs from 0."""
        return "-".join(["gpu", socket.gethostname(), os.environ.get("SLURM_JOB_ID", ""), self.name]).replace("/", "-")

    def environment(self, given: Mapping[str, str]) -> dict[str, str]:
        """Of a fit that sees this GPU alone, and takes its share of the cores."""
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        return {"OMP_NUM_THREADS": str(max(cores // self.n_in_all, 1)), **given, "CUDA_VISIBLE_DEVICES": self.name}


def visible_gpus(count: int) -> list[GPU]:
    named = os.environ.get("CUDA_VISIBLE_DEVICES")
    return [GPU(str(name).strip(), count) for name in (named.split(",")[:count] if named else range(count))]


def start_fit(args: Sequence[str], environment: Mapping[str, str], **streams: Any) -> subprocess.Popen[bytes]:
    """In a process of its own, because Lightning starts the other ranks by repeating the command line."""
    # It finds the modules that this process finds, and not also those that `-m` would in the working folder.
    variables = {**environment, "PYTHONPATH": os.pathsep.join(sys.path), "PYTHONSAFEPATH": "1"}
    return subprocess.Popen([sys.executable, "-m", "conceptlight_cli", "fit", *args], env=variables, **streams)


def stop(process: subprocess.Popen[bytes]) -> None:
    """A scheduler or a W&B agent signals only the sweep, whose fit must not outlive it."""
    if process.poll() is None:
        process.terminate()
        try:
            process.wait(_STOP_SECONDS)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()


@contextmanager
def relaying(process: subprocess.Popen[bytes], name: str) -> Iterator[None]:
    """Pass on what it writes to its pipes, with its name before each line."""
    pairs = (process.stdout, sys.stdout), (process.stderr, sys.stderr)
    threads = [threading.Thread(target=_relay, args=(*pair, name), daemon=True) for pair in pairs]
    for thread in threads:
        thread.start()
    try:
        yield
    finally:
        for thread in threads:
            thread.join(_LAST_LINES_SECONDS)


def _relay(pipe: IO[bytes], stream: TextIO, name: str) -> None:
    with io.TextIOWrapper(pipe, errors="replace") as lines:  # It ends a line at a progress bar's carriage return too.
        for line in filter(None, map(str.rstrip, lines)):
            stream.write(f"{name}: {line}\n")
            stream.flush()
