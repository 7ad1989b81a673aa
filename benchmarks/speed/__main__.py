"""Print the table of docs/background/results.md:  python -m benchmarks.speed [PART ...]

The stored solver instances and the groceries are found through $CONCEPTLIGHT_TEST_DATA. A GPU is used if there is one.
"""

import multiprocessing
import platform
import sys

import torch

from benchmarks.speed.measuring import DEVICE, print_rows

_PARTS = (
    "solver",
    "splitting",
    "large_feature",
    "breaks",
    "sinkhorn",
    "conformal",
    "training",
    "encoding",
    "folder",
    "precision",
    "predicting",
    "startup",
    "scale",
    "collectives",
)


def main(parts: list[str]) -> None:
    if not set(parts) <= set(_PARTS):
        sys.exit(f"{__doc__}\nThe parts are: {', '.join(_PARTS)}.")
    hardware = torch.cuda.get_device_name() if DEVICE.type == "cuda" else torch.backends.cpu.get_cpu_capability()
    print(f"{platform.machine()}, {hardware}, threads: {torch.get_num_threads()}, torch {torch.__version__}\n")
    print("| What | Against | Result | Peak memory |\n|---|---|---|---|", flush=True)
    failed = []
    for part in parts or _PARTS:  # Each in a new process, so that its peak memory is its own.
        process = multiprocessing.get_context("spawn").Process(target=print_rows, args=(part,))
        process.start()
        process.join()
        failed += [part] if process.exitcode else []
    if failed:
        sys.exit(f"These parts failed: {', '.join(failed)}.")


if __name__ == "__main__":
    main(sys.argv[1:])
