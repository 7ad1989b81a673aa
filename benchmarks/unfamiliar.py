"""The share of images that a run calls unfamiliar: of its own test images, and of each folder of others.

python -m benchmarks.unfamiliar RUN FOLDER... [--most 1000]
"""

import argparse
from collections.abc import Iterable
from pathlib import Path

import numpy as np

import conceptlight
from conceptlight.io.walking import image_files
from conceptlight.runs.run_state import read_state
from conceptlight.serving.sources import Source
from conceptlight_pipelines.runs.opened_run import OpenedRun
from conceptlight_pipelines.runs.run_split import split_of


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("folders", nargs="+")
    parser.add_argument("--most", type=int, default=1000, help="random images of a folder")
    arguments = parser.parse_args()
    model, data = conceptlight.load(arguments.run), OpenedRun(arguments.run).config.settings.data
    split = split_of(arguments.run, read_state(arguments.run), data)
    assert split is not None, "The run's images have changed."
    data.adopt(split)

    def report(name: str, images: Iterable[Source]) -> None:
        flags = [each.unfamiliar for each in model.stream(images)]
        print(f"{name}: {flags.count(True)} of {len(flags):,}, {flags.count(True) / len(flags):.1%}", flush=True)

    report("Its test images", (sample.picture.open() for sample in data.catalog.of("test")))
    for folder in arguments.folders:
        report(folder, np.random.default_rng(0).permutation(image_files([folder])[0])[: arguments.most].tolist())


if __name__ == "__main__":
    main()
