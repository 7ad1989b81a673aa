"""A refit in a process of its own, which can fail or be killed while the page goes on with the old model."""

import json
import os
import re
import subprocess
import sys
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from conceptlight.errors import InputError
from conceptlight.runs.run_files import has_a_model
from conceptlight_app.worker import MARK

_MOST_LINES = 30


@dataclass
class Progress:
    """`notes` are the refit's warnings. `stage` counts from 1 to `stages`."""

    state: Literal["idle", "running", "done", "failed"] = "idle"
    stage: int = 0
    stages: int = 1
    title: str = ""
    notes: list[str] = field(default_factory=list)


class Refits:
    """One at a time. The next one's process waits with its imports done, which take a third of a refit's time."""

    def __init__(self) -> None:
        self.progress, self._lock = Progress(), threading.Lock()
        self._waiting: subprocess.Popen[str] | None = None
        self._started: list[subprocess.Popen[str]] = []

    def get_ready(self) -> None:
        if self._waiting is None or self._waiting.poll() is not None:
            self._waiting = subprocess.Popen(
                [sys.executable, "-P", "-m", "conceptlight_app.worker"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                encoding="utf-8",
                errors="replace",
                start_new_session=True,  # Ctrl-C is meant for the page, and must not spoil a report.
                env=os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
            )

    def start(self, job: dict[str, Any], adopt: Callable[[Path], None]) -> None:
        """`adopt` gets the new run once it has a model. The process then goes on to draw the report."""
        with self._lock:
            if self.progress.state == "running":
                raise InputError("A refit is running already.")
            self.get_ready()
            process, self._waiting = self._waiting, None
            assert process is not None
            assert process.stdin is not None
            self.progress = Progress("running", title="Reading the images")
            self._started.append(process)
            with process.stdin:
                process.stdin.write(json.dumps(job) + "\n")
        threading.Thread(target=self._follow, args=(process, self.progress, adopt), daemon=True).start()

    def stop(self) -> None:
        if self.progress.state == "running":
            self.progress.notes.append("You stopped it.")
            self._started[-1].terminate()

    def close(self) -> list[subprocess.Popen[str]]:
        """Returns the processes that are still drawing a report."""
        self.stop()
        if self._waiting:
            self._waiting.kill()
            self._waiting.communicate()
        return [each for each in self._started if each.poll() is None]

    def _follow(self, process: subprocess.Popen[str], progress: Progress, adopt: Callable[[Path], None]) -> None:
        assert process.stdout is not None
        others, run = list[str](), None

        def adopt_if_ready() -> None:
            if progress.state == "running" and run and has_a_model(run):
                try:
                    adopt(run)
                    progress.state = "done"
                except InputError as error:
                    progress.notes.append(str(error))
                    progress.state = "failed"

        try:
            with process:
                for line in process.stdout:
                    if not line.startswith(MARK):
                        others = [*others[-_MOST_LINES:], line.strip()]
                        continue
                    said = json.loads(line.removeprefix(MARK))
                    run = Path(said["run"]) if said["run"] else None
                    if said["is_warning"] and progress.state == "running":
                        progress.notes.append(said["text"])
                    if stage := re.fullmatch(r"\[(\d+)/(\d+)\] (.*)", said["text"]):
                        progress.stage, progress.stages, progress.title = int(stage[1]), int(stage[2]), stage[3]
                        adopt_if_ready()
        finally:
            if progress.state == "running":
                if process.returncode != 2 and "You stopped it." not in progress.notes:
                    last = next(filter(None, reversed(others)), "") if process.returncode == 1 else ""
                    progress.notes.append(f"Its process ended with status {process.returncode}. {last}".strip())
                progress.state = "failed"
