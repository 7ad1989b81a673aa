"""Clocks, peak memory, and the rows of the table."""

import os
import re
import resource
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any, NamedTuple

import torch

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
PROGRAM = str(Path(__file__).parents[2] / "train.py")

_RUSAGE_UNIT = 1 if sys.platform == "darwin" else 1024


class Measured(NamedTuple):
    """`peak` is the whole process's resident bytes, imports included, with those on the GPU."""

    result: Any
    seconds: float
    peak: int


class Row(NamedTuple):
    what: str
    against: str
    result: str
    peak: int | None = None

    def __str__(self) -> str:
        return f"| {self.what} | {self.against} | {self.result} | {f'{self.peak / 1e9:.2f} GB' if self.peak else ''} |"


def print_rows(part: str) -> None:
    for row in import_module(f"benchmarks.speed.{part}").rows():
        print(row, flush=True)


def now() -> float:
    if DEVICE.type == "cuda":
        torch.cuda.synchronize()
    return time.perf_counter()


def measure(work: Callable[[], Any], repeats: int = 1) -> Measured:
    """The quickest of its runs. Only Linux can forget an earlier peak."""
    with suppress(OSError):
        Path("/proc/self/clear_refs").write_text("5")
    if DEVICE.type == "cuda":
        torch.cuda.reset_peak_memory_stats()
    times = []
    for _ in range(repeats):
        started, result = now(), work()
        times.append(now() - started)
    peak = _peak_of("self") or resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * _RUSAGE_UNIT
    return Measured(result, min(times), peak + (torch.cuda.max_memory_allocated() if DEVICE.type == "cuda" else 0))


def measure_python(*arguments: object, status: int = 0) -> Measured:
    """A new Python process, which must end with `status`."""
    with TemporaryFile() as output:
        started = time.perf_counter()
        process = subprocess.Popen([sys.executable, *map(str, arguments)], stdout=output, stderr=output)
        # The system's own count starts from this process's peak, so the child's is read while it runs.
        peak = 0
        while not (ended := os.wait4(process.pid, os.WNOHANG))[0]:
            peak = _peak_of(process.pid) or peak
            time.sleep(0.02)
        seconds, process.returncode = time.perf_counter() - started, os.waitstatus_to_exitcode(ended[1])
        if process.returncode != status:
            output.seek(0)
            raise RuntimeError(output.read().decode(errors="replace")[-2000:])
    return Measured(None, seconds, peak or ended[2].ru_maxrss * _RUSAGE_UNIT)


def _peak_of(process: int | str) -> int:
    with suppress(OSError):
        if found := re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{process}/status").read_text()):
            return 1024 * int(found[1])
    return 0


def speed_up(ours: Measured, theirs: Measured) -> str:
    return f"{theirs.seconds / ours.seconds:.1f} times as fast: {ours.seconds:.3g} s against {theirs.seconds:.3g} s"
