"""Ending all ranks together when one of them fails, is signalled or dies.

A rank's main thread may be deep in a collective or in the solver, and cannot be asked. So each rank has a thread that
watches for these events, shares the first of them through the process group's store, and ends its process itself.
It also keeps a pulse there, by which a neighbour notices that it was killed.
"""

import json
import math
import multiprocessing
import os
import select
import signal
import socket
import sys
import threading
import time
import traceback
from collections.abc import Callable
from typing import Any, NamedTuple, NoReturn, Self

from conceptlight import distributed
from conceptlight.errors import InputError
from conceptlight_pipelines.launch.console import BAD_INPUT, error_line
from conceptlight_pipelines.launch.signals import Signals

_LOOK_EVERY_SECONDS = 0.2
_WAIT_FOR_OTHERS_SECONDS = 3
_WAIT_FOR_FIRST_RANK_SECONDS = 90
_SILENT_SECONDS = 180  # A thread can be kept from running by a long call that holds the interpreter's lock.
_PARENT = "CONCEPTLIGHT_LAUNCHED_BY"


class _Ending(NamedTuple):
    status: int
    rank: int
    error: str = ""
    """What to print. An ending with none is a signal, whose number is the status less 128."""


class Watchdog:
    """Whatever leaves its block with an exception ends every rank, and rank 0 says why.

    Args:
        starts_others: Whether this process is about to start the other ranks of its node.
        speaks_for_node: Whether to show this rank's own error here too, as rank 0 may have another screen.
        has_lost_a_rank: Tells whether a process that this one has started is gone.

    Attributes:
        last_words: Called before the process ends.
        raises: If rank 0 holds an error itself, the other ranks end quietly and its caller gets the error.
    """

    def __init__(
        self,
        signals: Signals,
        rank: int,
        *,
        starts_others: bool,
        speaks_for_node: bool,
        has_lost_a_rank: Callable[[], bool],
    ) -> None:
        self.raises, self._has_lost_a_rank = False, has_lost_a_rank
        self.signals = signals
        self.rank = rank
        self.speaks_for_node = speaks_for_node
        self.last_words: list[Callable[[], None]] = []
        self._parent = None if starts_others or os.name != "posix" else os.environ.get(_PARENT)
        self._starts_others = starts_others
        self._store: Any = None
        self._failure: _Ending | None = None
        self._neighbours_pulse, self._silent_looks = 0, 0
        self._is_over = threading.Event()
        self._thread = threading.Thread(target=self._watch, name="watchdog", daemon=True)

    def __enter__(self) -> Self:
        if self._starts_others:
            os.environ[_PARENT] = str(os.getpid())
        # A Python handler runs only when the main thread is between two calls. This socket is written to at once.
        self._heard, self._wakeup = socket.socketpair()
        self._wakeup.setblocking(False)
        self._earlier_wakeup = signal.set_wakeup_fd(self._wakeup.fileno(), warn_on_full_buffer=False)
        self.signals.raises = False
        self._thread.start()
        return self

    def connect(self) -> None:
        """Call it once the process group is up."""
        self._store = distributed.open_store()
        os.environ.pop(_PARENT, None)  # A later child is no rank.

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        if error is None:
            try:
                distributed.wait_for_all()
                self._is_over.set()
            except Exception as lost:
                error = lost
        if isinstance(error, KeyboardInterrupt | SystemExit):
            self._failure = _Ending(128 + signal.SIGINT, self.rank)
        elif isinstance(error, InputError):
            self._failure = _Ending(BAD_INPUT, self.rank, error_line(error))
        elif error is not None:
            told = "".join(traceback.format_exception(error)).strip()
            self._failure = _Ending(1, self.rank, f"Rank {self.rank} failed:\n{told}")
        self._thread.join()
        self._count("done")
        if self.rank == 0:  # It may host the store, so it stays until no one looks there any more.
            self._wait_for("done", distributed.world_size(), _WAIT_FOR_FIRST_RANK_SECONDS)
        signal.set_wakeup_fd(self._earlier_wakeup)
        self._heard.close()
        self._wakeup.close()

    def _watch(self) -> None:
        while not self._is_over.is_set():
            own = self._own_ending()
            try:
                ending = self._first_ending(own or self._neighbours_death()) if self._store else own
            except RuntimeError:  # The store has gone with the process that held it.
                self._store, ending = None, own or self._orphaned()
            if ending and self.raises and ending.error and self._store and self._dismiss_the_others():
                return
            if ending:
                self._end(ending)

    def _dismiss_the_others(self) -> bool:
        """Only if the main thread has left the block, which it never does from a collective that hangs."""
        deadline = time.monotonic() + _WAIT_FOR_OTHERS_SECONDS
        while self._failure is None and time.monotonic() < deadline:
            time.sleep(0.05)
        if self._failure is None or not self._failure.error:
            return False
        self._count("dismissed")
        self._count("told")
        return True

    def _own_ending(self) -> _Ending | None:
        """A signal comes before an error, which it may have caused by killing a loader's worker."""
        numbers = self._heard.recv(256) if select.select([self._heard], [], [], _LOOK_EVERY_SECONDS)[0] else b""
        if number := next((number for number in numbers if number in self.signals), None):
            return _Ending(128 + number, self.rank)
        if self._store is None and self._has_lost_a_rank():
            remedy = "The script must reach the same call of fit on every rank."
            return _Ending(BAD_INPUT, self.rank, f"error: A rank has ended before it connected. {remedy}")
        return self._orphaned() if self._parent and str(os.getppid()) != self._parent else self._failure

    def _neighbours_death(self) -> _Ending | None:
        """Looks are counted, not seconds, so that a job which was suspended as a whole goes on."""
        neighbour = (self.rank + 1) % distributed.world_size()
        self._store.add(f"pulse {self.rank}", 1)
        pulse = self._store.add(f"pulse {neighbour}", 0)
        self._silent_looks = self._silent_looks + 1 if pulse == self._neighbours_pulse else 0
        self._neighbours_pulse = pulse
        if self._silent_looks * _LOOK_EVERY_SECONDS < _SILENT_SECONDS:
            return None
        return _Ending(
            1, self.rank, f"error: Rank {neighbour} has died, perhaps for lack of memory. {self.signals.advice}"
        )

    def _orphaned(self) -> _Ending:
        return _Ending(1, self.rank, f"error: Rank {self.rank} has lost the other ranks. {self.signals.advice}")

    def _first_ending(self, own: _Ending | None) -> _Ending | None:
        if own:
            self._store.compare_set("ending", "", json.dumps(own))
        return _Ending(*json.loads(self._store.get("ending"))) if self._store.check(["ending"]) else None

    def _end(self, ending: _Ending) -> NoReturn:
        status = ending.status
        try:
            self._count("heard")
            is_own_to_tell = ending.rank == self.rank and (self.speaks_for_node or not self._store)
            if ending.error and (self.rank == 0 or is_own_to_tell):
                print(ending.error, file=sys.stderr, flush=True)
            if self.rank == 0:
                self._wait_for("heard", distributed.world_size(), _WAIT_FOR_OTHERS_SECONDS)
                for words in self.last_words:
                    words()
                if not ending.error:
                    self.signals.farewell(ending.status - 128)
                self._count("told")
            else:  # A launcher that sees this rank fail kills rank 0, which would cut its words short.
                os.dup2(os.open(os.devnull, os.O_WRONLY), 2)  # torch would print a C++ stack when the store goes.
                self._wait_for("told", 1, _WAIT_FOR_FIRST_RANK_SECONDS)
                if self._count("dismissed", 0) == 1:  # Lightning's launcher would answer a failure by killing rank 0.
                    status = 0
                    self._count("done")
            for worker in multiprocessing.active_children():
                worker.kill()
        finally:
            os._exit(status)

    def _count(self, key: str, amount: int = 1) -> float:
        """Add to a counter in the store, and return it. With no store, there is no one left to wait for."""
        try:
            return self._store.add(key, amount) if self._store else math.inf
        except RuntimeError:
            return math.inf

    def _wait_for(self, key: str, count: int, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while self._count(key, 0) < count and time.monotonic() < deadline:
            time.sleep(0.05)
