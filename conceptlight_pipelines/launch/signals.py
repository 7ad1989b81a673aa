"""Ctrl-C, SIGTERM and SLURM's requeue signal, for the whole of a command.

Lightning hears them only while a Trainer runs, and its SIGTERM handler can deadlock several ranks. Nothing needs saving
at a stop: each file appears whole, and a run goes on from its last finished epoch.
"""

import _thread
import logging
import os
import signal
import subprocess
import sys
import threading
from typing import Any, Self

log = logging.getLogger("conceptlight")

_USR1 = getattr(signal, "SIGUSR1", None)  # Windows has none.
_SCONTROL_SECONDS = 60


class Stopped(BaseException):
    """Not a KeyboardInterrupt, which Lightning answers by killing the other ranks."""


class Signals:
    """While it is entered, a signal raises `Stopped` in the main thread, unless `raises` is turned off.

    Attributes:
        received: The first signal.
        advice: How to go on after a stop.
    """

    def __init__(self) -> None:
        self.received: int | None = None
        self.advice = "Repeat the command to go on."
        self.raises = True
        self._requeue_signal: int | None = _USR1 if "SLURM_JOB_ID" in os.environ else None
        self._previous: dict[int, Any] = {}

    def __enter__(self) -> Self:
        self._unraisable_hook, sys.unraisablehook = sys.unraisablehook, self._raise_again
        for number in (signal.SIGINT, signal.SIGTERM, _USR1):
            self._listen_for(number)
        return self

    def __exit__(self, *exception: object) -> None:
        sys.unraisablehook = self._unraisable_hook
        for number, handler in self._previous.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)

    def __contains__(self, number: int) -> bool:
        return number in self._previous

    def requeue_on(self, number: int | None) -> None:
        self._requeue_signal = number
        self._listen_for(number)

    def farewell(self, number: int) -> None:
        """Requeue the job if that signal asks for it, and say in one line how the run goes on."""
        self.raises = False  # SLURM answers a requeue with SIGTERM.
        stopped = "Interrupted" if number == signal.SIGINT else f"Stopped by {signal.Signals(number).name}"
        log.info("%s. %s%s", stopped, _requeue() if number == self._requeue_signal else "", self.advice)

    def _listen_for(self, number: int | None) -> None:
        if number and number not in self and threading.current_thread() is threading.main_thread():
            self._previous[number] = signal.signal(number, self._hear)

    def _hear(self, number: int, frame: object) -> None:
        self.received = self.received or number
        if self.raises:
            raise Stopped

    def _raise_again(self, unraisable: Any) -> None:
        """Python drops what is raised within a destructor."""
        if unraisable.exc_type is Stopped and self.received:
            threading.Timer(0.05, _thread.interrupt_main, [self.received]).start()
        else:
            self._unraisable_hook(unraisable)


def _requeue() -> str:
    job = os.environ["SLURM_JOB_ID"]
    if "SLURM_ARRAY_JOB_ID" in os.environ:
        job = f"{os.environ['SLURM_ARRAY_JOB_ID']}_{os.environ['SLURM_ARRAY_TASK_ID']}"
    try:
        subprocess.run(["scontrol", "requeue", job], check=True, timeout=_SCONTROL_SECONDS)
    except (OSError, subprocess.SubprocessError) as error:
        return f"Job {job} could not be requeued ({error}), so submit it again. "
    return f"Job {job} is requeued. "


def _leave_signals_to_the_parent() -> None:
    """A loader's forked worker inherits the handlers, and would add a traceback of its own to a Ctrl-C."""
    if isinstance(signals := getattr(signal.getsignal(signal.SIGINT), "__self__", None), Signals):
        signal.set_wakeup_fd(-1)
        for number in signals._previous:
            signal.signal(number, signal.SIG_DFL if number == signal.SIGTERM else signal.SIG_IGN)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_leave_signals_to_the_parent)
