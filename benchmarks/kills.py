"""SIGKILL at seeded random moments, after which the same command must end with the metrics of an undisturbed run.

python -m benchmarks.kills [--kills 20] [--seed 0]
"""

import argparse
import json
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

_CHECKOUT = Path(__file__).parent.parent
_SMALL = ["--data.n_classes=7", "--data.train_per_class=11", "--data.held_out_per_class=7"]
_METHODS = {
    "QPM": ["--config=demo_qpm.yaml", f"--config={_CHECKOUT}/tests/support/tiny.yaml", "--data.validation_share=0.2"],
    "DOT-CBM": [
        "--config=demo_dotcbm.yaml",
        f"--config={_CHECKOUT}/tests/support/tiny_dotcbm.yaml",
        "--bottleneck.dropout=0.1",
    ],
}


class Setup(NamedTuple):
    method: str
    ranks: int

    def start(self, folder: Path) -> subprocess.Popen[bytes]:
        """Returns once the job holds its run folder. A kill before that would leave nothing to resume."""
        options = [*_METHODS[self.method], *_SMALL, f"--trainer.devices={self.ranks}", f"--run_dir={folder}"]
        variables = {"CONCEPTLIGHT_CACHE": str(folder / "cache"), "WANDB_ERROR_REPORTING": "false"}
        process = subprocess.Popen(
            [sys.executable, _CHECKOUT / "train.py", "fit", *options, "--wandb.mode=offline"],
            stdout=subprocess.DEVNULL,
            env=os.environ | variables | {"OMP_NUM_THREADS": "1"},
            start_new_session=True,
        )
        _wait(process, (folder / "state.json").exists)
        return process


def _wait(process: subprocess.Popen[bytes], condition: Callable[[], bool]) -> None:
    while process.poll() is None and not condition():
        time.sleep(0.01)


@cache
def undisturbed(setup: Setup) -> tuple[bytes, float]:
    """`metrics.json`, and the seconds until it appeared."""
    with tempfile.TemporaryDirectory() as folder:
        process, started, metrics = setup.start(Path(folder)), time.monotonic(), Path(folder, "metrics.json")
        _wait(process, metrics.exists)
        seconds = time.monotonic() - started
        process.wait()
        return metrics.read_bytes(), seconds


def kill_and_resume(setup: Setup, seconds: float, first_rank_only: bool) -> tuple[int, bool]:
    """How many stages were done at the kill, and whether the result was the same."""
    with tempfile.TemporaryDirectory() as folder:
        process, metrics = setup.start(Path(folder)), Path(folder, "metrics.json")
        time.sleep(seconds)
        with suppress(ProcessLookupError):
            (os.kill if first_rank_only else os.killpg)(process.pid, signal.SIGKILL)
        process.wait()
        if metrics.exists():  # This run was the quicker one, and that kill does not count.
            return kill_and_resume(setup, 0.7 * seconds, first_rank_only)
        done = len(json.loads(Path(folder, "state.json").read_text())["stages"])
        return done, setup.start(Path(folder)).wait() == 0 and metrics.read_bytes() == undisturbed(setup)[0]


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("--kills", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    rng, n_same = random.Random(arguments.seed), 0
    for number in range(arguments.kills):
        setup, share = Setup(list(_METHODS)[number % 2], 2 if number % 3 == 2 else 1), rng.random()
        done, is_same = kill_and_resume(setup, share * undisturbed(setup)[1], first_rank_only=rng.random() < 0.5)
        n_same += is_same
        verdict = "same" if is_same else "DIFFERENT"
        print(f"{setup.method} on {setup.ranks}, killed at {share:.0%} with {done} stages done: {verdict}", flush=True)
    print(f"{n_same} of {arguments.kills} ended with the metrics.json of an undisturbed run, byte for byte.")
    sys.exit(n_same < arguments.kills)


if __name__ == "__main__":
    main()
