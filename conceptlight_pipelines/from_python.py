"""A fit within someone else's program, which it leaves as it found it.

Lightning starts the other ranks by running the script again. Each such rank serves the one call of `fit` that it was
started for: it passes over the earlier calls with their recorded results, and ends when its own is done. So the rest
of the script runs once, and any call may use any number of devices.
"""

import json
import logging
import os
import signal
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import copy_context
from pathlib import Path
from typing import Any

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

_EARLIER_FITS = "CONCEPTLIGHT_EARLIER_FITS"
_OF_A_FIT = (_EARLIER_FITS, "PL_GLOBAL_SEED", "PL_SEED_WORKERS")
_OF_OUR_RANKS = ("MASTER_ADDR", "MASTER_PORT", "NODE_RANK", "LOCAL_RANK", "WORLD_SIZE", "OMP_NUM_THREADS")

_results: list[tuple[str, bool] | None] = []
"""For each call so far its run's folder and whether that trusts code, or None if the call raised."""
_to_pass_over: list[tuple[str, bool] | None] | None = json.loads(os.environ.pop(_EARLIER_FITS, "null"))


def fit_from_python(config: Any, overrides: Any, run_dir: Any, callbacks: Any, logger: Any, trusts_code: bool) -> Run:
    """See `conceptlight.fit`."""
    if _to_pass_over:
        return _passed_over(_to_pass_over.pop(0))
    earlier = json.dumps(_results)
    _results.append(None)
    with console.console(own_lines=not logging.getLogger("conceptlight").hasHandlers()), isolate_rng():
        console.quieten_libraries()
        read = _read(config, overrides, run_dir, trusts_code)
        with _restoring(_OF_A_FIT), _hearing_signals() as signals:
            fit = Fit(read, signals, as_list(callbacks), logger)
            with _as_the_first_rank(earlier) if fit.trainers.starts_others else _restoring(()):
                folder = copy_context().run(fit.run)
    if _to_pass_over is not None:
        raise SystemExit(0)
    run = Run(folder.path.absolute(), dict(sorted(folder.metrics.items())), "code" in read.stored)
    _results[-1] = str(run.path), run.trusts_code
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


def _passed_over(result: tuple[str, bool] | None) -> Run:
    if result is None:
        raise InputError("This call of fit failed on the first rank.")
    file = Path(result[0], "metrics.json")
    return Run(file.parent, json.loads(file.read_bytes()) if file.exists() else {}, result[1])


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
def _as_the_first_rank(earlier_results: str) -> Iterator[None]:
    threads = torch.get_num_threads()
    with _restoring(_OF_OUR_RANKS):
        os.environ[_EARLIER_FITS] = earlier_results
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
