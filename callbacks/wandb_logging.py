"""One W&B run for all the stages of a fit, whose failures never reach the training."""

import logging
import os
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from queue import SimpleQueue
from typing import Any, Literal

from lightning.fabric.loggers.logger import _DummyExperiment
from lightning.pytorch.loggers import WandbLogger
from PIL.Image import Image

from callbacks import wandb_parts
from callbacks.wandb_charts import STEP_AXIS, new_charts
from conceptlight.errors import InputError

log = logging.getLogger("conceptlight")

_START_SECONDS = 30.0


@dataclass(frozen=True)
class WandbSettings:
    """Weights & Biases. A setting left at null follows its WANDB_ variable.

    Args:
        project: By default, conceptlight.
        entity: The user or team that owns the run.
        mode: By default, online if you are logged in and otherwise offline.
        log_model: Upload the finished run's model/ as an artifact.
    """

    project: str | None = None
    entity: str | None = None
    mode: Literal["online", "offline", "disabled"] | None = None
    log_model: bool = False

    def resolved_mode(self) -> str:
        """Decided with no prompt and no request."""
        if self.mode != "disabled" and Path("state.json").exists():
            wandb_parts.refuse_settings_file(Path.cwd())
        if self.mode in ("offline", "disabled"):
            return self.mode
        import wandb

        _keep_the_key_out_of_the_logs()
        # W&B's own settings know of WANDB_MODE and of `wandb offline`.
        try:
            mode = self.mode or wandb.setup(wandb.Settings(silent=True)).settings.mode
        except (ValueError, wandb.errors.UsageError) as error:
            reason = " ".join(line.strip() for line in str(error).splitlines()[:3])
            raise InputError(f"W&B refuses its settings: {reason}\nCorrect the WANDB_ variables.") from error
        except Exception:  # Its service does not start. The logger will meet that too, and warn.
            return "offline"
        try:
            if mode != "online" or wandb.login(prompt=False, verify=False):
                return "offline" if mode == "dryrun" else mode
        except Exception:  # Likewise for a malformed key.
            return "online"
        if "online" in (self.mode, os.environ.get("WANDB_MODE")):
            raise InputError(
                "W&B is set to online, but you are not logged in. Run `wandb login`, or pass --wandb.mode offline."
            )
        return "offline"


class StagedWandbLogger(WandbLogger):
    """Each Trainer counts steps and epochs from 0. This logger continues the steps and gives each stage its own epoch.

    It sends nothing until `connect`, which rank 0 alone calls. From then on a thread of its own talks to W&B, so a call
    that fails or hangs there costs the training nothing.

    Attributes:
        step: The highest step logged so far, over all stages.
    """

    def __init__(self, settings: WandbSettings, folder: Path, run_id: str) -> None:
        self._folder = folder.resolve()  # W&B writes from a process of its own, with another working folder.
        super().__init__(
            name=os.environ.get("WANDB_NAME") or self._folder.name,
            save_dir=self._folder,
            id=run_id,
            project=settings.project or os.environ.get("WANDB_PROJECT") or "conceptlight",
            entity=settings.entity,
        )
        # A resumed run repeats part of an epoch, whose steps the log already has.
        self._step_file = self._folder / "wandb" / "last-step.txt"
        self.step = 0
        with suppress(OSError, ValueError):
            self.step = int(self._step_file.read_text()) if self._step_file.is_file() else 0
        self._stage, self._first_step = "", 0
        self._calls: SimpleQueue[Callable[[], object] | None] = SimpleQueue()
        self._sender = threading.Thread(target=self._make_calls, name="wandb-sender", daemon=True)
        self._closing = threading.Lock()
        self._open = self._warned = False
        self._charted: set[str] = set()

    @property
    def experiment(self) -> Any:
        """Lightning's own would start a run whenever there is none."""
        return self._experiment or _DummyExperiment()

    def connect(self, mode: str) -> None:
        """Start in `mode`, or else offline, or else not at all. Only a name that W&B cannot take is an error."""
        import wandb

        try:
            wandb.Settings(project=self._project, run_id=self._id)
        except (ValueError, wandb.Error) as error:
            raise InputError(f"W&B did not start: {error}\nCheck wandb.project.") from error
        problem = None
        for attempt in dict.fromkeys([mode, "offline"]):
            try:
                self._experiment = self._start(attempt)
                break
            except Exception as error:
                problem = problem or _reason(error)
                _stop_service()
        if problem:
            outcome = "offline" if self._experiment else "without it"
            log.warning("W&B did not start (%s). Training goes on %s.", problem, outcome)
        if self._experiment:
            self._open = True
            self._sender.start()
            if not self._experiment.offline:
                log.info("W&B: %s", self._experiment.url)

    def _start(self, mode: str) -> Any:
        import wandb

        _keep_the_key_out_of_the_logs()
        wandb.setup(wandb.Settings(silent=True))
        settings = wandb.Settings(
            console="off",
            init_timeout=os.environ.get("WANDB_INIT_TIMEOUT", _START_SECONDS),  # type: ignore[arg-type]
            finish_timeout_raises=True,
            use_dot_wandb=False,
            symlink=False,
            x_transaction_log_flush_interval=1,  # By default a kill loses 15 seconds of rows.
        )
        run = wandb.init(**self._wandb_init, mode=mode, settings=settings)  # type: ignore[arg-type]
        run.define_metric(STEP_AXIS, hidden=True)
        run.define_metric("*", step_metric=STEP_AXIS, step_sync=True)
        return run

    def begin_stage(self, name: str, first_step: int) -> None:
        self._stage, self._first_step = name, first_step

    def log_hyperparams(self, params: Any) -> None:
        self._send(partial(super().log_hyperparams, params))

    def log_metrics(self, metrics: Mapping[str, Any], step: int | None = None) -> None:
        named = {f"{self._stage}/epoch" if key == "epoch" else key: value for key, value in metrics.items()}
        for key, options in new_charts(named, self._charted):
            self._send(partial(lambda key, options: self.experiment.define_metric(key, **options), key, options))
        self._log_row(lambda: named, step)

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
        self._send(lambda: self.experiment.log_artifact(str(folder.resolve()), f"model-{self._id}", type="model"))

    def log_summary(self, metrics: Mapping[str, float]) -> None:
        self._send(lambda: self.experiment.summary.update(dict(metrics)))

    def _log_row(self, row: Callable[[], dict[str, Any]], step: int | None = None) -> None:
        self.step = step = max(self.step, self._first_step + (step or 0))
        self._send(lambda: self._save_step(step))
        self._send(lambda: self.experiment.log({**row(), STEP_AXIS: step}))

    def _save_step(self, step: int) -> None:
        """Without a sync to disk, which is too slow for every step, and never through a link that was left here."""
        temporary = self._step_file.with_suffix(".tmp")
        temporary.unlink(missing_ok=True)
        temporary.write_text(str(step))
        temporary.replace(self._step_file)

    def _send(self, call: Callable[[], object]) -> None:
        if self._open:
            self._calls.put(call)

    def _make_calls(self) -> None:
        while call := self._calls.get():
            try:
                call()
            except Exception as error:
                self._warn(_reason(error))

    def _warn(self, reason: str) -> None:
        if not self._warned:
            self._warned = True
            log.warning("W&B failed (%s), so its curves may have gaps. The run's results do not depend on it.", reason)

    def close(self, exit_code: int, seconds: float) -> None:
        """End the W&B run within `seconds`, and say how to upload what is left. Any thread may call it, at any time."""
        # A stalled disk or terminal can block any step, so the caller only waits.
        with suppress(RuntimeError):  # No thread can start while the interpreter shuts down.
            _within(seconds, partial(self._close, exit_code, time.monotonic() + 0.8 * seconds))

    def _close(self, exit_code: int, deadline: float) -> None:
        with self._closing:
            if not self._open:
                return
            self._open = False
            run, finished = self.experiment, threading.Event()
            part, is_online = Path(run.settings.sync_file), not run.offline
            self._calls.put(partial(_finish, run, exit_code, finished))  # Lightning's `finalize` leaves the run open.
            self._calls.put(None)
            self._sender.join(deadline - time.monotonic())
            if not finished.is_set():
                self._warn("it did not finish in time")
            _stop_service()
            if wandb_parts.mend(part):  # On a full disk, W&B stops writing and tells no one.
                self._warn("its log was cut short")
            if is_online and not finished.is_set():
                with suppress(OSError):
                    wandb_parts.mark_unsent(part)
            say_how_to_upload(self._folder)


def say_how_to_upload(run_folder: Path) -> None:
    if command := wandb_parts.sync_command(run_folder):
        log.info("W&B does not have all of this run yet. To upload: %s", command)


def _keep_the_key_out_of_the_logs() -> None:
    """Call it before W&B's service starts."""
    for name in ("WANDB_DEBUG", "WANDB_CORE_DEBUG"):
        if os.environ.pop(name, None):
            log.warning("%s is ignored: W&B would write your key to its logs in the run folder.", name)


def _finish(run: Any, exit_code: int, finished: threading.Event) -> None:
    run.finish(exit_code)
    # When the server refuses rows for good, W&B stops sending them, and only its debug log tells.
    if b"filestream: fatal error" in Path(run.settings.log_internal).read_bytes():
        raise ConnectionError("the server refused rows")
    finished.set()


def _stop_service() -> None:
    """W&B's exit handler waits for its service without a limit, and W&B has no public way to end a stuck one."""
    import wandb
    from wandb.sdk.wandb_setup import singleton

    with suppress(AttributeError):  # There is none, or it is another program's.
        process = singleton()._connection._proc._process  # type: ignore[union-attr]
        process.kill()
        process.wait()
    _within(1, wandb.teardown)  # It removes that handler, and lets the next run start afresh.


def _within(seconds: float, work: Callable[[], object]) -> None:
    """Wait at most `seconds` for `work`, and ignore how it ends."""

    def quietly() -> None:
        with suppress(Exception, SystemExit):
            work()

    thread = threading.Thread(target=quietly, daemon=True)
    thread.start()
    thread.join(seconds)


def _reason(error: Exception) -> str:
    return (str(error).splitlines() or [type(error).__name__])[0].rstrip(".")
