"""Processor time and memory to list, check, split and fingerprint many files, and what a worker adds. Linux.

python -m benchmarks.listing FOLDER [--files 6250 25000 100000]

Every twentieth file is a mirrored, cropped copy of the one before it.
"""

import argparse
import logging
import math
import multiprocessing
import os
import re
import resource
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from datamodules import ImageFolderDataModule
from datamodules.catalog import name_of

_PER_CLASS = 1250
_SIDE = 80
_COPY_EVERY = 20
_BATCHES = 2000


def write_class(folder: Path, label: int) -> None:
    """Noise with detail at every scale, as a photo has."""
    folder.mkdir(parents=True)
    rng = np.random.default_rng(label)
    for number in range(_PER_CLASS):
        if number % _COPY_EVERY != _COPY_EVERY - 1:
            layers = (Image.fromarray(rng.normal(32, 22, (n, n)).astype(np.float32)) for n in (3, 6, 12, 24))
            grey = np.sum([np.asarray(each.resize((_SIDE, _SIDE), Image.Resampling.BICUBIC)) for each in layers], 0)
            image = Image.fromarray(grey.clip(0, 255).astype(np.uint8))
        else:
            left, top, right, bottom = rng.integers(0, 6, 4).tolist()
            image = ImageOps.mirror(image.crop((left, top, _SIDE - right, _SIDE - bottom)))
        image.save(folder / f"{number}.jpg")


def listed(root: Path, n_classes: int) -> tuple[ImageFolderDataModule, float]:
    started = time.process_time()
    data = ImageFolderDataModule(root=root, classes=n_classes, image_size=8, num_workers=1)
    data.catalog.fingerprint()
    return data, time.process_time() - started


def is_planted(one: Path, other: Path) -> bool:
    first, second = sorted([int(one.stem), int(other.stem)])
    return one.parent == other.parent and first + 1 == second and second % _COPY_EVERY == _COPY_EVERY - 1


def private_megabytes(pid: int | None) -> float:
    return sum(map(int, re.findall(r"Private_Dirty:\s+(\d+)", Path(f"/proc/{pid}/smaps_rollup").read_text()))) / 1e3


def peak_megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("folder", type=Path, help="where the files are made, unless they are there")
    parser.add_argument("--files", type=int, nargs="+", default=[6250, 25_000, 100_000])
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    for label in range(max(arguments.files) // _PER_CLASS):
        if not (folder := arguments.folder / f"n{label:08}").exists():
            write_class(folder, label)

    before, first = peak_megabytes(), None
    print(
        "| Files | First listing | Over n log n | Later listings | Copies found | Wrongly joined |\n" + "|---" * 6 + "|"
    )
    for n_files in arguments.files:
        with tempfile.TemporaryDirectory() as os.environ["CONCEPTLIGHT_CACHE"]:
            (_, cold), (data, warm) = (listed(arguments.folder, n_files // _PER_CLASS) for _ in range(2))
        first = first or cold / (n_files * math.log(n_files))
        copies = data.catalog.copies
        n_right = sum(is_planted(*(Path(name_of(one)) for one in each[:2])) for each in copies)
        planted = n_files // _PER_CLASS * (_PER_CLASS // _COPY_EVERY)
        growth = cold / (first * n_files * math.log(n_files))
        cells = f"{n_files:,}", f"{cold:.0f} s", f"{growth:.2f}", f"{warm:.1f} s", f"{n_right / planted:.1%}"
        print("", *cells, len(copies) - n_right, "", sep=" | ", flush=True)
    print(f"Peak memory: {peak_megabytes() - before:.0f} MB, beside {before:.0f} MB of imports")

    batches = iter(data.train_dataloader())
    for _ in range(min(_BATCHES, len(data.catalog.of("train")) // data.batch_size)):
        next(batches)
    (worker,) = multiprocessing.active_children()
    print(f"A worker's own memory after up to {_BATCHES:,} random batches: {private_megabytes(worker.pid):.0f} MB")


if __name__ == "__main__":
    main()
