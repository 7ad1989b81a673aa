"""Ten classes in which every photo has a resized copy: are the reported figures those of fresh images?

python -m benchmarks.leaks CARS OUT [--seeds 10] [--control] [OPTIONS OF fit]

CARS has train/ and test/. The runs split the doubled train/ themselves, and test/ gives the fresh images.
--control leaves the copies out, which shows how far the two folders differ by themselves.
"""

import argparse
from pathlib import Path
from statistics import fmean

import numpy as np
from PIL import Image

import conceptlight
from benchmarks.few_classes import metrics_of

_CLASSES = 10


def write_with_copies(folders: list[Path], root: Path, is_control: bool) -> None:
    for file in (file for folder in folders for file in sorted(folder.iterdir())):
        (target := root / file.parent.name / file.name).parent.mkdir(parents=True, exist_ok=True)
        target.write_bytes(file.read_bytes())
        if is_control:
            continue
        image = Image.open(file).convert("RGB")
        image.resize((image.width * 3 // 4, image.height * 3 // 4)).save(target.with_name(f"{file.stem}-small.jpg"))


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__, allow_abbrev=False)
    parser.add_argument("cars", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--control", action="store_true")
    arguments, options = parser.parse_known_args()
    folders = sorted((arguments.cars / "train").iterdir())[:_CLASSES]
    write_with_copies(folders, root := arguments.out / "images", arguments.control)
    fresh = [file for folder in folders for file in sorted((arguments.cars / "test" / folder.name).iterdir())]
    print("Seed: reported accuracy, fresh accuracy, reported THR coverage, fresh THR coverage")
    rows: list[list[float]] = []
    for seed in range(arguments.seeds):
        run = arguments.out / str(seed)
        metrics = metrics_of(root, run, seed, ["--config=folder_qpm.yaml", "--report.draw=false", *options])
        answers = conceptlight.load(run).predict(fresh, score="thr", allow_empty=True)
        pairs = list(zip((file.parent.name for file in fresh), answers, strict=True))
        right = fmean([name == each.label for name, each in pairs])
        covered = fmean([name in each.prediction_set for name, each in pairs])
        rows.append([metrics["monoqpm/accuracy"], right, metrics["monoqpm/thr_coverage"], covered])
        print(f"{seed}:", *(f"{each:.1%}" for each in rows[-1]), flush=True)
    errors = np.std(rows, axis=0, ddof=1) / np.sqrt(len(rows))
    print("Mean:", *(f"{mean:.1%} ± {error:.1%}" for mean, error in zip(np.mean(rows, axis=0), errors, strict=True)))


if __name__ == "__main__":
    main()
