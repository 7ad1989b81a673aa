"""One recipe on four datasets: each model's accuracy, and the size of its sets at alpha 0.1, 0.05 and 0.02.

python -m benchmarks.four_datasets DATA OUT [--datasets NAME ...] [--seeds 0 1 2] [--recipe CONFIG] [OPTIONS OF fit]
"""

import argparse
import sys
from contextlib import redirect_stdout
from pathlib import Path

import numpy as np

import conceptlight_cli
from benchmarks.draws import Pool
from conceptlight.conformal.tuning import ALPHAS

DATASETS = ("birds_cars", "groceries", "cells", "birds12_uncropped")
_MODELS = {"probe": "Probe", "dense": "Dense", "qpm": "QPM", "monoqpm": "MonoQPM"}
_QUIET = ("--wandb.mode=disabled", "--report.draw=false", "--split.every_n_epochs=0", "--conformal.every_n_epochs=0")


def fit(data: Path, dataset: str, run: Path, seed: int, options: list[str], recipe: str = "folder_qpm.yaml") -> None:
    """A finished run is left as it is. "ten_cars" has ten classes of about 16 training images."""
    own = [f"--data.root={data / dataset}"]
    if dataset == "birds_cars":
        own = [f"--config={Path(__file__).with_name('birds_cars.yaml')}"]
        own += [f"--data.first.root={data / 'birds100'}", f"--data.second.root={data / 'cars50'}"]
    if dataset == "ten_cars":
        own = [f"--data.root={data / 'cars50' / 'train'}", "--data.classes=10"]
    if not (run / "metrics.json").exists():
        with redirect_stdout(sys.stderr):
            own += [f"--run_dir={run}", f"--seed_everything={seed}", *_QUIET]
            if status := conceptlight_cli.main(["fit", f"--config={recipe}", *own, *options]):
                sys.exit(status)


def measured(runs: list[Path], model: str) -> str:
    """The probe has the best of its four scores at each alpha, and the others have their default."""
    pools = [Pool.of(run, model) for run in runs]
    scores = ("thr", "aps", "raps", "saps") if model == "probe" else (None,)
    sizes = np.min([np.mean([pool.sizes(score, ALPHAS) for pool in pools], axis=0) for score in scores], axis=0)
    return f"{np.mean([pool.accuracy for pool in pools]):.1%}; {', '.join(f'{size:.2f}' for size in sizes)}"


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__, allow_abbrev=False)
    parser.add_argument(
        "data", type=Path, help="the folder of birds100, cars50, groceries, cells and birds12_uncropped"
    )
    parser.add_argument("out", type=Path, help="where the runs go")
    parser.add_argument("--datasets", nargs="+", default=DATASETS)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--recipe", default="folder_qpm.yaml")
    arguments, options = parser.parse_known_args()
    print(f"| | {' | '.join(_MODELS.values())} |\n|---|{'---|' * len(_MODELS)}")
    for dataset in arguments.datasets:
        runs = {seed: arguments.out / f"{dataset}-{seed}" for seed in arguments.seeds}
        for seed, run in runs.items():
            fit(arguments.data, dataset, run, seed, options, arguments.recipe)
        print(f"| `{dataset}` | {' | '.join(measured([*runs.values()], model) for model in _MODELS)} |", flush=True)


if __name__ == "__main__":
    main()
