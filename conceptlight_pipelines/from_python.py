"""A fit within someone else's program, which it leaves as it found it.

Lightning starts the other ranks by running the script again. Each such rank serves the one call of `fit` that it was
started for: it passes over the earlier calls with their recorded results, and ends when its own is done. So the rest
of the script runs once, and any call may use any number of devices.
"""

import hashlib
import json
import logging
import os
import signal
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from contextvars import copy_context
from pathlib import Path
from typing import Any, NamedTuple

import torch
from lightning.pytorch.utilities.seed import isolate_rng

from conceptlight.errors import InputError
from conceptlight.runs.fit import Run
from conceptlight_pipelines.config import sources
from conceptlight_pipelines.config.reading import Config, read_config
from conceptlight_pipelines.fitting import Fit
from conceptlight_pipelines.launch import console
from conceptlight_pipelines.launch.signals import Signals
from conceptlight_pipelines.launch.trainers import as_list

_CALLS = "CONCEPTLIGHT_CALLS_OF_FIT"
_OF_A_FIT = (_CALLS, "PL_GLOBAL_SEED", "PL_SEED_WORKERS")
_OF_OUR_RANKS = ("MASTER_ADDR", "MASTER_PORT", "NODE_RANK", "LOCAL_RANK", "WORLD_SIZE", "OMP_NUM_THREADS")

_one_at_a_time = threading.RLock()  # A fit sets the process's seeds and variables, and for a moment its folder.


class _Call(NamedTuple):
    """Of `fit`, with a digest of its settings. One that has raised has no `path`."""

    settings: str
    path: str | None = None
    trusts_code: bool = False


_calls: list[_Call] = []
# In a rank that a call has started: the first rank's calls until then, of which it is to serve the last.
_of_the_first_rank = [_Call(*each) for each in json.loads(os.environ.pop(_CALLS, "[]"))]


def fit_from_python(config: Any, overrides: Any, run_dir: Any, callbacks: Any, logger: Any, trusts_code: bool) -> Run:
    """See `conceptlight.fit`."""
    own_lines = not logging.getLogger("conceptlight").hasHandlers()
    with _one_at_a_time, console.console(own_lines=own_lines), isolate_rng():
        console.quieten_libraries()
        read = _read(config, overrides, run_dir, trusts_code)
        call = _Call(hashlib.sha256(repr(read.stored).encode()).hexdigest()[:16])
        if earlier := _as_an_earlier_call(call):
            return earlier
        _calls.append(call)
        with _restoring(_OF_A_FIT), _hearing_signals() as signals:
            fit = Fit(read, signals, as_list(callbacks), logger)
            fit.watchdog.raises = fit.trainers.starts_others and fit.trainers.is_alone_at_first
            with _as_the_first_rank() if fit.trainers.starts_others else nullcontext():
                folder = copy_context().run(fit.run)
        if _of_the_first_rank:
            raise SystemExit(0)
        run = Run(folder.path.absolute(), dict(sorted(folder.metrics.items())), "code" in read.stored)
        _calls[-1] = call._replace(path=str(run.path), trusts_code=run.trusts_code)
    return run


def _read(config: Any, overrides: Any, run_dir: Any, trusts_code: bool) -> Config:
    configs = []
    for each in as_list(config):
        if not isinstance(each, str | os.PathLike | Mapping):
            raise InputError(f"config must be a name, a path, a mapping or a list of these, not {each!r:.80}.")
        configs += sources.from_python(each) if isinstance(each, Mapping) else sources.from_file(each)
    if not isinstance(overrides, Mapping | None):
        raise InputError(f"overrides must be a mapping such as {{'data.root': 'my_images'}}, not {overrides!r:.80}.")
    given = {**(overrides or {}), **({} if run_dir is None else {"run_dir": run_dir})}
    return read_config(configs, sources.from_python(given), trusts_code=trusts_code)


def _as_an_earlier_call(call: _Call) -> Run | None:
    """The script may skip calls whose runs it finds finished, so they are known by their settings.

    Those differ between ranks if they hold a temporary folder, and then the calls' order has to do.
    """
    known = [each.settings for each in _of_the_first_rank]
    number = known.index(call.settings) if call.settings in known else 0
    if number >= len(known) - 1:
        return None
    earlier = _of_the_first_rank.pop(number)
    if earlier.path is None:
        raise InputError("This call of fit has failed on the first rank.")
    file = Path(earlier.path, "metrics.json")
    return Run(file.parent, json.loads(file.read_bytes()) if file.exists() else {}, earlier.trusts_code)


@contextmanager
def _hearing_signals() -> Iterator[Signals]:
    """Ctrl-C ends the call as it ends any other, and a signal to stop ends the program."""
    with Signals() as signals:
        try:
            yield signals
        except BaseException:
            if not signals.received:
                raise
            signals.farewell(signals.received)
            raise (
                KeyboardInterrupt() if signals.received == signal.SIGINT else SystemExit(128 + signals.received)
            ) from None


@contextmanager
def _as_the_first_rank() -> Iterator[None]:
    threads = torch.get_num_threads()
    with _restoring(_OF_OUR_RANKS):
        os.environ[_CALLS] = json.dumps(_calls)
        try:
            yield
        finally:
            torch.set_num_threads(threads)
            if torch.distributed.is_initialized():
                torch.distributed.destroy_process_group()


@contextmanager
def _restoring(variables: tuple[str, ...]) -> Iterator[None]:
    """These environment variables, and whether torch's algorithms are deterministic."""
    before = {name: os.environ[name] for name in variables if name in os.environ}
    mode = torch.get_deterministic_debug_mode()
    try:
        yield
    finally:
        torch.set_deterministic_debug_mode(mode)
        for name in variables:
            os.environ.pop(name, None)
        os.environ.update(before)
