"""Prove a machine:  make test-gpu

It runs the tests marked `gpu`, and times the dense stage of cub_qpm.yaml on 1 to N GPUs, on made-up JPEG files and
from random weights. It needs no network. The report at the end names no user, host or path.
"""

import json
import os
import platform
import signal
import subprocess
import sys
from argparse import ArgumentParser
from collections.abc import Iterator, Sequence
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory
from xml.etree import ElementTree

import torch

from benchmarks.speed.photos import write_photos

_CHECKOUT = Path(__file__).parents[2]
_TEST_SECONDS, _TIMING_SECONDS = 3600, 600
_CLASSES = 8
_COLUMNS = ("Recipe", "Devices", "Batch", "Images a second", "Speed-up", "Waits in a step", "GPU memory")


def main() -> None:
    parser = ArgumentParser("python -m benchmarks.machine", description=__doc__, allow_abbrev=False)
    parser.epilog = "Further options go to the timed training, as in --trainer.precision bf16-mixed."
    parser.add_argument("--cpu", type=int, metavar="N", help="Time up to N CPU processes in place of GPUs.")
    parser.add_argument("--no-tests", action="store_true", help="Only time the training.")
    parser.add_argument("--images", type=int, default=1280, help="How many files to make.")
    chosen, options = parser.parse_known_args()
    kind, count = ("cpu", chosen.cpu) if chosen.cpu else _gpus()
    with TemporaryDirectory() as name:
        folder = Path(name)
        tests, have_passed = ("Tests: not run.", True) if chosen.no_tests else _run_tests(folder)
        write_photos(folder / "images", _CLASSES, max(chosen.images // _CLASSES, 16))
        rows = list(_timings(folder, kind, count, options))
    table = ["| " + " | ".join(row) + " |" for row in (_COLUMNS, ["---"] * len(_COLUMNS), *rows)]
    print("", "To tell us about this machine, send everything from here on.", "", sep="\n")
    print(*_description(kind), tests, "", *table, sep="\n")
    if not have_passed or any("failed" in row for row in rows):
        sys.exit("\nThis machine is not proved. The reasons stand above the report.")


def _gpus() -> tuple[str, int]:
    if torch.cuda.is_available():
        return "cuda", torch.cuda.device_count()
    if torch.backends.mps.is_available():
        return "mps", 1
    sys.exit(
        f"torch {torch.__version__} finds no GPU, so there is nothing to prove. Check nvidia-smi and "
        'CUDA_VISIBLE_DEVICES. To time CPU processes instead: make test-gpu OPTIONS="--cpu 2 --no-tests"'
    )


def _description(kind: str) -> Iterator[str]:
    yield f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores, Python {platform.python_version()}"
    yield ", ".join(f"{name} {version(name)}" for name in ("conceptlight", "torch", "lightning", "timm"))
    if kind == "cuda":
        gpus = [torch.cuda.get_device_properties(number) for number in range(torch.cuda.device_count())]
        names = [f"{gpu.name} with {gpu.total_memory / 2**30:.0f} GiB" for gpu in gpus]
        yield ", ".join(f"{names.count(name)} x {name}" for name in dict.fromkeys(names))
        nccl = ".".join(map(str, torch.cuda.nccl.version())) if torch.distributed.is_nccl_available() else "missing"
        yield f"CUDA {torch.version.cuda}, cuDNN {torch.backends.cudnn.version()}, NCCL {nccl}"
    else:
        yield f"Device: {kind}"


def _run_tests(folder: Path) -> tuple[str, bool]:
    """A line on them, and whether they prove anything."""
    results = folder / "tests.xml"
    has_succeeded = _succeeds(
        ["pytest", "-m", "gpu", f"--junitxml={results}", "tests/integration/devices"], _TEST_SECONDS
    )
    if not results.exists():
        return "Tests: they did not come to an end.", False
    return summary_of(results), has_succeeded and "Tests: 0 passed" not in summary_of(results)


def summary_of(results: Path) -> str:
    """Of pytest's JUnit file."""
    cases = [(case.attrib["name"], {each.tag for each in case}) for case in ElementTree.parse(results).iter("testcase")]
    failed = [name for name, tags in cases if tags & {"failure", "error"}]
    n_skipped = sum("skipped" in tags for _, tags in cases)
    counts = f"Tests: {len(cases) - len(failed) - n_skipped} passed, {n_skipped} skipped, {len(failed)} failed."
    return "\n".join([counts, *(f"- {name}" for name in failed)])


def _timings(folder: Path, kind: str, count: int, options: Sequence[str]) -> Iterator[list[str]]:
    counts = sorted({count, *(2**power for power in range(count.bit_length()))})
    alone = None
    for overlays, n_devices in [*(([], n) for n in counts), *((["many_gpus"], n) for n in counts[1:])]:
        recipe, result = ["cub_qpm", *overlays], folder / f"{len(overlays)}-{n_devices}.json"
        print(f"Timing {' + '.join(recipe)} on {n_devices} x {kind}", flush=True)
        arguments = [f"--config={name}.yaml" for name in recipe]
        arguments += ["--data=ImageFolderDataModule", f"--data.root={folder / 'images'}", "--data.copies=exact"]
        arguments += ["--data.calibration_per_class=2", "--backbone.pretrained=false"]
        arguments += [f"--trainer.accelerator={kind}", f"--trainer.devices={n_devices}", *options]
        row = [" + ".join(recipe), str(n_devices)]
        if not _succeeds(["benchmarks.machine.steps", str(result), *arguments], _TIMING_SECONDS):
            yield [*row, "", "failed", "", "", ""]
            continue
        found = json.loads(result.read_bytes())
        rate = found["batch"] / found["seconds"]
        alone = rate if n_devices == 1 else alone
        row += [str(found["batch"]), f"{rate:.1f}", f"{rate / alone:.2f}" if alone else ""]
        yield row + ([str(found["waits"]), f"{found['bytes'] / 2**30:.1f} GiB"] if kind == "cuda" else ["", ""])


def _succeeds(arguments: Sequence[str], seconds: int) -> bool:
    """Of a Python module. Ranks that cannot reach each other may hang, so none outlives the time limit."""
    with subprocess.Popen([sys.executable, "-m", *arguments], cwd=_CHECKOUT, start_new_session=True) as process:
        try:
            return process.wait(seconds) == 0
        except subprocess.TimeoutExpired:
            print(f"Given up after {seconds} s. If several GPUs hang, try again with NCCL_P2P_DISABLE=1.", flush=True)
            return False
        finally:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)


if __name__ == "__main__":
    main()
