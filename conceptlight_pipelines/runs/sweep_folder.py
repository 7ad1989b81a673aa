"""The runs of a sweep, which several jobs may work on at once. Each seed's first run trains its dense model."""

import logging
import os
import subprocess
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from filelock import BaseFileLock, FileLock, Timeout

from conceptlight.compare.grids import SIZE_KEYS
from conceptlight.errors import InputError
from conceptlight.runs.finished_runs import is_finished, runs_in
from conceptlight.runs.run_state import differences, read_state, settings_across_seeds
from conceptlight_pipelines.runs.sweep_processes import GPU, relaying, start_fit, stop

log = logging.getLogger("conceptlight")

POLL_SECONDS = 0.5
_OF_THE_AGENTS_RUN = ("WANDB_SWEEP_ID", "WANDB_RUN_ID", "WANDB_SWEEP_PARAM_PATH")


@dataclass(frozen=True)
class Cell:
    """One run. `sizes` is K and m, which DOT-CBM does not have."""

    seed: int
    sizes: tuple[int, int] | None = None

    @classmethod
    def of(cls, settings: Mapping[str, Any]) -> Self:
        n_features, n_per_class = (settings.get(key) for key in SIZE_KEYS)
        return cls(
            settings.get("seed_everything", 0), (n_features, n_per_class) if n_features and n_per_class else None
        )

    @property
    def name(self) -> str:
        return f"seed{self.seed}" + ("-k{}-m{}".format(*self.sizes) if self.sizes else "")

    @property
    def args(self) -> list[str]:
        sizes = [f"--{key}={size}" for key, size in zip(SIZE_KEYS, self.sizes or (), strict=False)]
        return [f"--seed_everything={self.seed}", *sizes]


class FitFailedError(Exception):
    """The fit has said why itself."""


def shared_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Those that all runs of a sweep have in common. A fixed `data.seed` is one of them."""
    shared = {key: value for key, value in settings_across_seeds(settings).items() if key not in SIZE_KEYS}
    return shared | {"data.seed": settings.get("data.seed")}


@dataclass(frozen=True)
class SweepFolder:
    """Locks order the jobs. The system frees one when its holder dies.

    Attributes:
        fit_args: The options of every fit.
        borrows_dense_model: Whether those name one for all seeds, in `dense.from_run`.
        gpus: If there are any, each fit takes one that no other fit of this folder has.
        runs_at_once: Whether this job has several fits running, whose lines must be told apart.
        stopping: Once it is set, each thread ends its fit and gives up waiting.
    """

    path: Path
    fit_args: Sequence[str]
    borrows_dense_model: bool = False
    gpus: Sequence[GPU] = ()
    runs_at_once: bool = False
    stopping: threading.Event = field(default_factory=threading.Event)

    def refuse_other_settings(self, settings: Mapping[str, Any], neutral: Mapping[str, Any]) -> None:
        for run in runs_in(self.path):
            if changes := differences(shared_settings(read_state(run).settings), shared_settings(settings), neutral):
                raise InputError(f"{run} has other settings: {changes}. Restore them, or pass another --out.")

    def folder_of(self, cell: Cell) -> Path:
        return self.path / cell.name

    def complete(self, cell: Cell) -> None:
        """Start or continue the cell's run, once its seed's dense model is there or is this run's to train."""
        if cell.sizes is None or self.borrows_dense_model:
            self._fit(cell)
            return
        if self.has_finished_dense_stage(cell):
            # As recorded, since the folder may have moved. The path is not read again.
            self._fit(cell, read_state(self.folder_of(cell)).settings.get("dense.from_run"))
            return
        with self.lock(f"dense{cell.seed}", f"another job is training the dense model of seed {cell.seed}") as lock:
            source = self._dense_source(cell.seed) or cell

            def let_the_others_start() -> None:
                if lock.is_locked and self.has_finished_dense_stage(source):
                    lock.release()

            if source == cell:
                self._fit(cell, meanwhile=let_the_others_start)
                return
            if not self.has_finished_dense_stage(source):
                log.info("First %s, which stopped while it trained this seed's dense model.", source.name)
                with suppress(FitFailedError):  # A later stage of it may fail.
                    self._fit(source, meanwhile=let_the_others_start, is_the_agents=False)
                if not self.has_finished_dense_stage(source):
                    raise FitFailedError
        self._fit(cell, self.folder_of(source))

    def has_dense_model_for(self, seed: int) -> bool:
        source = self._dense_source(seed)
        return self.borrows_dense_model or (source is not None and self.has_finished_dense_stage(source))

    def has_finished_dense_stage(self, cell: Cell) -> bool:
        folder = self.folder_of(cell)
        return (folder / "state.json").exists() and "dense" in read_state(folder).stages

    @contextmanager
    def lock(self, name: str, holder: str) -> Iterator[BaseFileLock]:
        with self._one_of([name], holder) as (_, lock):
            yield lock

    @contextmanager
    def _free_gpu(self) -> Iterator[GPU]:
        with self._one_of([gpu.lock_name for gpu in self.gpus], "other jobs have all GPUs") as (number, _):
            yield self.gpus[number]

    @contextmanager
    def _one_of(self, names: Sequence[str], holders: str) -> Iterator[tuple[int, BaseFileLock]]:
        """The first of these locks that is free or comes free, with its place among them."""
        locks = [FileLock(self.path / ".locks" / name) for name in names]
        try:
            (self.path / ".locks").mkdir(parents=True, exist_ok=True)
            if (number := _first_acquired(locks)) is None:
                log.info("Waiting: %s.", holders)
            while number is None:
                if self.stopping.wait(POLL_SECONDS):
                    raise FitFailedError
                number = _first_acquired(locks)
        except OSError as error:
            raise InputError(f"Cannot write to {self.path} ({error.strerror}). Pass another --out.") from error
        try:
            yield number, locks[number]
        finally:
            locks[number].release()

    def _dense_source(self, seed: int) -> Cell | None:
        """The run that has trained that seed's dense model, or has begun to."""
        for run in runs_in(self.path):
            cell = Cell.of(settings := read_state(run).settings)
            if cell.seed == seed and cell.name == run.name and not settings.get("dense.from_run"):
                return cell
        return None

    def _fit(
        self,
        cell: Cell,
        dense_run: Path | str | None = None,
        meanwhile: Callable[[], None] = lambda: None,
        is_the_agents: bool = True,
    ) -> None:
        folder = self.folder_of(cell)
        args = [*self.fit_args, *cell.args, f"--run_dir={folder}", *[f"--dense.from_run={dense_run}"] * bool(dense_run)]
        environment = {k: v for k, v in os.environ.items() if is_the_agents or k not in _OF_THE_AGENTS_RUN}
        environment.setdefault("WANDB_RUN_GROUP", self.path.resolve().name)
        with self.lock(cell.name, f"another job is running {cell.name}"):
            if is_finished(folder):
                return
            with self._free_gpu() if self.gpus else nullcontext() as gpu:
                self._run(cell, args, gpu.environment(environment) if gpu else environment, meanwhile)

    def _run(
        self, cell: Cell, args: Sequence[str], environment: Mapping[str, str], meanwhile: Callable[[], None]
    ) -> None:
        if self.stopping.is_set():
            raise FitFailedError
        pipes = dict.fromkeys(["stdout", "stderr"], subprocess.PIPE) if self.runs_at_once else {}
        process = start_fit(args, environment, **pipes)
        with relaying(process, cell.name) if pipes else nullcontext():
            try:
                while process.poll() is None and not self.stopping.is_set():
                    meanwhile()
                    with suppress(subprocess.TimeoutExpired):
                        process.wait(POLL_SECONDS)
            finally:
                stop(process)
        if process.returncode:
            raise FitFailedError


def _first_acquired(locks: Sequence[BaseFileLock]) -> int | None:
    for number, lock in enumerate(locks):
        with suppress(Timeout):
            lock.acquire(blocking=False)
            return number
    return None
