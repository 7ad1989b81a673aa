"""The Lightning logger, whose failures never reach the training."""

import logging
import os
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future, wait
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

from lightning.pytorch.loggers import WandbLogger
from lightning.pytorch.loggers.logger import DummyLogger
from PIL.Image import Image

from callbacks.wandb_logging import parts, session
from callbacks.wandb_logging.charts import STEP_AXIS, new_charts
from callbacks.wandb_logging.settings import WandbSettings
from callbacks.wandb_logging.workspace import Workspace
from conceptlight.errors import InputError

log = logging.getLogger("conceptlight")

_CALL_SECONDS = 60.0
_FINISH_SECONDS = 300.0  # W&B's own default is to wait for ever, even for a server that has gone.
_ABORT_SECONDS = 15.0  # A scheduler that has asked the job to stop will soon kill it.
_SLOWEST_BYTES_A_SECOND = 125_000  # 1 Mbit/s


class StagedWandbLogger(WandbLogger):
    """Each Trainer counts steps and epochs from 0. This logger continues the steps and gives each stage its own epoch.

    Its run is `wandb.run`, which a callback's `wandb.log` reaches, unless the user has a run of their own open.
    It sends nothing outside `connected`, which rank 0 alone enters. A call that fails or hangs costs a warning.

    Attributes:
        step: The highest step logged so far, over all stages.
    """

    def __init__(self, settings: WandbSettings, folder: Path, run_id: str) -> None:
        self._folder = folder.resolve()  # W&B writes from a process of its own, with another working folder.
        self._identity: dict[str, Any] = {
            "name": os.environ.get("WANDB_NAME") or self._folder.name,
            "id": run_id,
            "project": settings.project or os.environ.get("WANDB_PROJECT") or "conceptlight",
            "entity": settings.entity,
        }
        super().__init__(save_dir=self._folder, **self._identity)
        # A resumed run repeats part of an epoch, whose steps the log already has.
        self._step_file = self._folder / "wandb" / "last-step.txt"
        self.step = 0
        with suppress(OSError, ValueError):
            self.step = int(self._step_file.read_text()) if self._step_file.is_file() else 0
        self._stage, self._first_step = "", 0
        self._run: Any = None
        self._last_call: Future[object] | None = None
        self._finishing: Future[object] | None = None
        self._closing = threading.Lock()
        self._warned = False
        self._charted: set[str] = set()

    @property
    def experiment(self) -> Any:
        """Lightning's own would take over the user's run, or start one whenever there is none."""
        return self._run or DummyLogger().experiment

    @contextmanager
    def connected(self, mode: str) -> Iterator[None]:
        """Start in `mode`, or else offline, or else not at all. Only a name that W&B cannot take is an error.

        A run that `close` has not ended by the end of the block is ended quickly, as one that failed.
        """
        import wandb

        try:
            wandb.Settings(project=self._identity["project"], run_id=self._identity["id"])
        except (ValueError, wandb.Error) as error:
            raise InputError(f"W&B did not start: {error}\nCheck wandb.project.") from error
        attempts, problem = [*dict.fromkeys([mode, "offline"])], None
        if debug := next(filter(os.environ.get, session.DEBUG_VARIABLES), None):
            if session.is_open():
                attempts, problem = [], f"it is running with {debug}, and would write your key to the run folder"
            else:
                log.warning("%s is ignored: W&B would write your key to its logs in the run folder.", debug)
        with ExitStack() as stack:
            for attempt in attempts:
                try:
                    self._run = self._start(stack.enter_context(session.borrowed()), attempt)
                    break
                except Exception as error:
                    problem = problem or _reason(error)
                    stack.close()
            stack.callback(self.close, 1, _ABORT_SECONDS)
            if problem:
                outcome = "offline" if self._run else "without it"
                log.warning("W&B did not start (%s). Training goes on %s.", problem, outcome)
            if self.is_online:
                log.info("W&B: %s", self._run.url)
            yield

    def _start(self, borrowed: Any, mode: Any) -> Any:
        import wandb

        settings = wandb.Settings(
            console="off",
            silent=True,
            finish_timeout=borrowed.settings.finish_timeout or _FINISH_SECONDS,
            finish_timeout_raises=True,
            use_dot_wandb=False,
            symlink=False,
            x_transaction_log_flush_interval=1,  # By default a kill loses 15 seconds of rows.
        )
        reinit: Any = "create_new" if borrowed.most_recent_active_run else "return_previous"
        try:
            run = wandb.init(
                **self._identity, dir=self._folder, mode=mode, resume="allow", reinit=reinit, settings=settings
            )
        except wandb.errors.CommError:
            with suppress(AssertionError):  # It failed before the service had started.
                borrowed.assert_service().inform_finish(self._identity["id"])  # Or the id would stay in use.
            raise
        borrowed.remove_active_run(run)  # Or the user's next `wandb.init` would return this run, or finish it.
        run.define_metric(STEP_AXIS, hidden=True)
        run.define_metric("*", step_metric=STEP_AXIS, step_sync=True)
        return run

    @property
    def is_online(self) -> bool:
        return self._run is not None and not self._run.offline

    def show_workspace(self, workspace: Workspace) -> None:
        """Say where the project's saved workspace is, and create it if need be. Offline, this does nothing."""
        if not self.is_online:
            return
        try:
            log.info("W&B dashboard: %s", session.in_background(lambda: workspace.url(self._run)).result(_CALL_SECONDS))
        except Exception as error:
            log.warning("The W&B dashboard was not created (%s). The next online run tries again.", _reason(error))

    def begin_stage(self, name: str, first_step: int) -> None:
        self._stage, self._first_step = name, first_step

    def log_hyperparams(self, params: Any) -> None:
        self._call(partial(super().log_hyperparams, params))

    def log_metrics(self, metrics: Mapping[str, Any], step: int | None = None) -> None:
        named = {f"{self._stage}/epoch" if key == "epoch" else key: value for key, value in metrics.items()}

        def charted() -> dict[str, Any]:
            for key, options in new_charts(named, self._charted, is_final=step is None):
                self._run.define_metric(key, **options)
            return named

        self._log_row(charted, step)

    def log_rows(self, key: str, columns: list[str], rows: Sequence[Sequence[Any]]) -> None:
        """A cell may be a PIL image."""
        import wandb

        def cell(value: Any) -> Any:
            return wandb.Image(value, file_type="jpg") if isinstance(value, Image) else value

        self._log_row(lambda: {key: wandb.Table([*columns], [[*map(cell, row)] for row in rows])})

    def log_pictures(self, files: Mapping[str, Path]) -> None:
        import wandb

        self._log_row(lambda: {key: wandb.Image(str(file.resolve())) for key, file in files.items()})

    def log_model_folder(self, folder: Path) -> None:
        """Online, this waits for the upload, for as long as a slow line would need."""
        n_bytes = sum(file.stat().st_size for file in folder.rglob("*"))

        def upload() -> None:
            artifact = self._run.log_artifact(str(folder.resolve()), f"model-{self._identity['id']}", type="model")
            if self.is_online:
                log.info("Uploading the model to W&B: %.0f MB", n_bytes / 1e6)
                artifact.wait()

        self._call(upload, n_bytes / _SLOWEST_BYTES_A_SECOND)

    def log_summary(self, metrics: Mapping[str, float]) -> None:
        self._call(lambda: self._run.summary.update(dict(metrics)))

    def _log_row(self, row: Callable[[], dict[str, Any]], step: int | None = None) -> None:
        self.step = step = max(self.step, self._first_step + (step or 0))
        self._call(partial(self._save_step, step))
        self._call(lambda: self._run.log({**row(), STEP_AXIS: step}))

    def _save_step(self, step: int) -> None:
        """Without a sync to disk, which is too slow for every step, and never through a link that was left here."""
        temporary = self._step_file.with_suffix(".tmp")
        temporary.unlink(missing_ok=True)
        temporary.write_text(str(step))
        temporary.replace(self._step_file)

    def _call(self, work: Callable[[], object], extra_seconds: float = 0) -> None:
        """While a call hangs, the later ones are left out, so that training waits only once."""
        if self._run and not self._finishing and (not self._last_call or self._last_call.done()):
            self._last_call = session.in_background(work)
            self._wait_for(self._last_call, _CALL_SECONDS + extra_seconds)

    def _wait_for(self, call: Future[object], seconds: float) -> None:
        try:
            call.result(seconds)
        except Exception as error:
            if not self._warned:
                self._warned = True
                reason = _reason(error)
                log.warning("W&B failed (%s), so it may lack some of this run. No result depends on it.", reason)

    def close(self, exit_code: int, seconds: float | None = None) -> None:
        """End the W&B run, and say how to upload what is left. Any thread may call it, at any time.

        Args:
            seconds: The longest wait. By default, W&B has its `finish_timeout` to upload.
        """
        with self._closing:
            if not self._run:
                return
            self._finishing = self._finishing or session.in_background(partial(_finish, self._run, exit_code))
            limit = self._run.settings.finish_timeout
        if seconds is None and wait([self._finishing], _ABORT_SECONDS).not_done:
            log.info("Waiting for W&B to finish its upload, for at most %.0f seconds", limit)
        self._wait_for(self._finishing, seconds or limit + _CALL_SECONDS)
        with self._closing:
            run, self._run = self._run, None
        if run:
            session.forget(run)
            # A stalled disk or terminal must not hold up a watchdog.
            wait([session.in_background(partial(parts.say_how_to_upload, self._folder))], _ABORT_SECONDS / 3)


def _finish(run: Any, exit_code: int) -> None:
    """Lightning's `finalize` leaves the run open."""
    part = Path(run.settings.sync_file)
    try:
        with parts.unsent_unless_done(part):
            run.finish(exit_code)
            # When the server refuses rows for good, W&B stops sending them, and `finish` returns as if all were well.
            # Its `stop_on_fatal_error` misses the last seconds of a run, so only the debug log tells.
            if b"filestream: fatal error" in Path(run.settings.log_internal).read_bytes():
                raise ConnectionError("the server refused rows")
    finally:
        was_cut = parts.mend(part)
    if was_cut:  # On a full disk, W&B stops writing and tells no one.
        raise OSError("its log was cut short")


def _reason(error: Exception) -> str:
    fallback = "it did not answer in time" if isinstance(error, TimeoutError) else type(error).__name__
    return (str(error).splitlines() or [fallback])[0].rstrip(".")
