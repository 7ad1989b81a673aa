"""A recipe for folders on a few uneven classes of CUB: does the QPM keep the black boxes' balanced accuracy?

python -m benchmarks.few_classes CUB OUT [--config FILE] [--classes 2 6 12] [--seeds 0 1 2] [--first 0] [OPTIONS OF fit]
"""

import argparse
import json
import sys
from collections import Counter
from contextlib import redirect_stdout
from pathlib import Path
from statistics import fmean

import conceptlight_cli
from datamodules import CUBDataModule

_THINNED_TO = 8


def link_folder(cub: Path, first: int, n_classes: int, folder: Path) -> None:
    """Consecutive classes, which in CUB are related species. Every second one is thinned."""
    names = CUBDataModule(root=cub).catalog.class_names[first : first + n_classes]
    catalog, taken = CUBDataModule(root=cub, classes=[*names]).catalog, Counter[int]()
    for sample, file in zip(catalog.samples, catalog.files(), strict=True):
        is_train = sample.split == "train"
        taken[sample.label] += is_train
        if not (is_train and sample.label % 2 and taken[sample.label] > _THINNED_TO):
            link = folder / ("train" if is_train else "test") / names[sample.label] / file.path.name
            link.parent.mkdir(parents=True, exist_ok=True)
            link.unlink(missing_ok=True)
            link.symlink_to(file.path.resolve())


def metrics_of(images: Path, run_dir: Path, seed: int, options: list[str]) -> dict[str, float]:
    quiet = ["--wandb.mode=disabled", "--split.every_n_epochs=0", "--conformal.every_n_epochs=0", "--report.draw=false"]
    own = [f"--data.root={images}", f"--run_dir={run_dir}", f"--seed_everything={seed}"]
    with redirect_stdout(sys.stderr):
        if status := conceptlight_cli.main(["fit", *quiet, *own, *options]):
            sys.exit(status)
    return json.loads((run_dir / "metrics.json").read_text())


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__, allow_abbrev=False)
    parser.add_argument("cub", type=Path, help="in the official layout, with images cropped to the bird")
    parser.add_argument("out", type=Path, help="where links to the images, and the runs, go")
    parser.add_argument("--config", default="folder_qpm.yaml")
    parser.add_argument("--classes", type=int, nargs="+", default=[2, 6, 12])
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--first", type=int, default=0, help="how many classes to pass over")
    arguments, options = parser.parse_known_args()
    options.insert(0, f"--config={arguments.config}")
    print("| Classes | Probe | Dense | QPM | QPM by seed |\n|---|---|---|---|---|")
    for n_classes in arguments.classes:
        folder = arguments.out / f"{arguments.first}+{n_classes}"
        link_folder(arguments.cub, arguments.first, n_classes, folder / "images")
        runs = [metrics_of(folder / "images", folder / str(seed), seed, options) for seed in arguments.seeds]
        keys = (f"{model}/balanced_accuracy" for model in ("probe", "dense", "qpm"))
        means = " | ".join(f"{fmean(run[key] for run in runs):.1%}" if key in runs[0] else "" for key in keys)
        by_seed = ", ".join(f"{100 * run['qpm/balanced_accuracy']:.1f}" for run in runs)
        print(f"| {n_classes} | {means} | {by_seed} |", flush=True)


if __name__ == "__main__":
    main()
