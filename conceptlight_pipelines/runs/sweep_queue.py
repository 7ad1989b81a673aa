"""The order in which a sweep's runs start: one after another, or one on each GPU."""

import logging
from collections.abc import Collection, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait

from conceptlight.runs.finished_runs import is_finished, runs_in
from conceptlight.runs.run_state import read_state
from conceptlight_pipelines.runs.sweep_folder import POLL_SECONDS, Cell, FitFailedError, SweepFolder

log = logging.getLogger("conceptlight")


class SweepQueue:
    """When a run fails the others go on, unless they would fail alike.

    Args:
        fills_cache: Whether the runs share a feature cache, which one should fill for all.
    """

    def __init__(self, folder: SweepFolder, cells: Sequence[Cell], fills_cache: bool = False) -> None:
        self._folder, self._cells, self._fills_cache = folder, cells, fills_cache
        self._waiting, self._failed, self._without_dense_model = list(cells), set[Cell](), set[int]()

    def complete(self) -> list[Cell]:
        """Returns the cells that failed."""
        if self._folder.runs_at_once:
            log.info("The runs take one of the %d GPUs each.", len(self._folder.gpus))
            self._at_once()
        while self._waiting:
            if self._admits(cell := self._waiting[0]):
                self._record(cell, self._succeeds(cell))
        return [cell for cell in self._cells if cell in self._failed]

    def _at_once(self) -> None:
        n_gpus, running = len(self._folder.gpus), dict[Future[bool], Cell]()
        with ThreadPoolExecutor(n_gpus) as pool:
            try:
                while self._waiting or running:
                    while len(running) < n_gpus and (cell := self._next_beside(running.values())):
                        if self._admits(cell):
                            running[pool.submit(self._succeeds, cell)] = cell
                    for done in wait(running, POLL_SECONDS, FIRST_COMPLETED).done:
                        self._record(running.pop(done), done.result())
            except BaseException:
                self._folder.stopping.set()  # Only this thread hears a signal.
                raise

    def _next_beside(self, running: Collection[Cell]) -> Cell | None:
        """One that has nothing to wait for. Dense models come first, since they take longest and others need them."""
        if running and not self._first_run_has_shown_the_way():
            return None
        seeds = {cell.seed for cell in self._waiting if cell.sizes}
        lacking = {seed for seed in seeds if not self._folder.has_dense_model_for(seed)}
        awaited = lacking & {cell.seed for cell in running}
        ready = [cell for cell in self._waiting if cell.seed not in awaited]
        return min(ready, key=lambda cell: cell.seed not in lacking, default=None)

    def _first_run_has_shown_the_way(self) -> bool:
        """Or each run would report the same mistake, fetch the same weights and encode the same images."""
        return any(not self._fills_cache or "encode" in read_state(run).stages for run in runs_in(self._folder.path))

    def _admits(self, cell: Cell) -> bool:
        """Take it off the queue, and tell whether it is to run."""
        self._waiting.remove(cell)
        place = f"=== Run {self._cells.index(cell) + 1} of {len(self._cells)}: {cell.name}"
        if is_finished(self._folder.folder_of(cell)):
            log.info("%s: done before", place)
            return False
        if cell.seed in self._without_dense_model:
            log.info("%s: not started, since its dense model failed", place)
            self._failed.add(cell)
            return False
        log.info("%s", place)
        return True

    def _succeeds(self, cell: Cell) -> bool:
        try:
            self._folder.complete(cell)
        except FitFailedError:
            return False
        return True

    def _record(self, cell: Cell, has_succeeded: bool) -> None:
        if has_succeeded:
            return
        self._failed.add(cell)
        if not runs_in(self._folder.path):  # It was refused before it began, as every other would be.
            self._failed.update(self._waiting)
            self._waiting.clear()
        elif not self._folder.has_dense_model_for(cell.seed):
            self._without_dense_model.add(cell.seed)
