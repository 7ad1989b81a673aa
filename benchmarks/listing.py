"""Time and memory to list, split and fingerprint an ImageNet's worth of files, and what a loader's worker adds. Linux.

python -m benchmarks.listing FOLDER [--files 1300000]
"""

import argparse
import multiprocessing
import os
import re
import resource
import time
from pathlib import Path

from PIL import Image

from datamodules import ImageFolderDataModule

_CLASSES = 1000
_BATCHES = 2000


def write_links(root: Path, n_files: int) -> None:
    """Hard links to one tiny image a class, so that the folder takes little room."""
    for label in range(_CLASSES):
        folder = root / f"n{label:08}"
        if not folder.exists():
            folder.mkdir(parents=True)
            Image.new("RGB", (8, 8)).save(first := folder / f"{folder.name}_0.JPEG")
            for number in range(1, n_files // _CLASSES):
                os.link(first, folder / f"{folder.name}_{number}.JPEG")


def private_megabytes(pid: int | None) -> float:
    return sum(map(int, re.findall(r"Private_Dirty:\s+(\d+)", Path(f"/proc/{pid}/smaps_rollup").read_text()))) / 1e3


def peak_megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("folder", type=Path, help="where the files are made, unless they are there")
    parser.add_argument("--files", type=int, default=1_300_000)
    arguments = parser.parse_args()
    write_links(arguments.folder, arguments.files)

    started = time.monotonic()
    n_walked = sum(len(files) for _, _, files in os.walk(arguments.folder))
    walk, before, started = time.monotonic() - started, peak_megabytes(), time.monotonic()
    data = ImageFolderDataModule(root=arguments.folder, image_size=8, num_workers=1)
    assert len(data.catalog.samples) == n_walked
    listed = time.monotonic() - started
    print(f"Listing and splitting {n_walked:,} files: {listed:.1f} s, {listed / walk:.0f} times os.walk")
    data.catalog.fingerprint()
    print(f"With the fingerprint: {time.monotonic() - started:.1f} s")
    print(f"Peak memory: {peak_megabytes() - before:.0f} MB, beside {before:.0f} MB of imports")

    batches = iter(data.train_dataloader())
    for _ in range(_BATCHES):
        next(batches)
    (worker,) = multiprocessing.active_children()
    print(f"A worker's own memory after {_BATCHES:,} random batches: {private_megabytes(worker.pid):.0f} MB")


if __name__ == "__main__":
    main()
