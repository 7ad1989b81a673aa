"""Borrowing W&B's session, whose settings and service process we share with any run of the user's own."""

import os
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import ExitStack, contextmanager
from typing import Any

DEBUG_VARIABLES = ("WANDB_DEBUG", "WANDB_CORE_DEBUG")
"""With either, W&B's service writes the user's key to its logs in the run folder."""

_TEARDOWN_SECONDS = 2


def is_open() -> bool:
    return "WANDB_SERVICE" in os.environ


@contextmanager
def borrowed() -> Iterator[Any]:
    """Gives the open session as it is, or a silent one that ends with the block unless the user has joined it."""
    import wandb

    if is_open():
        yield wandb.setup()
        return
    hooks, session = (sys.exit, sys.excepthook), None  # W&B replaces these two, and never puts them back.
    with ExitStack() as stack:
        stack.callback(os.environ.update, {key: os.environ.pop(key) for key in DEBUG_VARIABLES if key in os.environ})
        try:
            session = wandb.setup(wandb.Settings(silent=True))
            session.settings.silent = wandb.env.is_silent()  # Or a run that the user starts would inherit it.
            yield session
        finally:
            if session and session.most_recent_active_run:
                wandb.termsetup(session.settings, None)
            else:
                # This removes W&B's exit handler at once, and then waits for the service with no limit. A service
                # that is stuck ends with this process.
                wait([in_background(wandb.teardown)], _TEARDOWN_SECONDS)
                sys.exit, sys.excepthook = hooks


def forget(run: Any) -> None:
    """A run that could not be finished would stay `wandb.run`, and the user's next `WandbLogger` would take it."""
    import wandb

    if wandb.run is run:
        wandb.run = None


def in_background(work: Callable[[], object]) -> Future[object]:
    """No call to W&B's service can be given a time limit, and Python's exit would wait for an executor's thread."""
    future = Future[object]()

    def run() -> None:
        try:
            future.set_result(work())
        except (Exception, SystemExit) as error:
            future.set_exception(error)

    threading.Thread(target=run, name="wandb-call", daemon=True).start()
    return future
