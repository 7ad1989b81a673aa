"""One recipe on four datasets: each model's accuracy, and the size of its sets.

python -m benchmarks.four_datasets DATA OUT [--datasets NAME ...] [--seeds 0 1 2] [OPTIONS OF fit]
"""

import argparse
import sys
from contextlib import redirect_stdout
from pathlib import Path
from statistics import fmean

import numpy as np
import torch

import conceptlight_cli
from conceptlight import conformal
from conceptlight.runs.study import Study
from conceptlight.serving.model_folder import read_model

_DATASETS = ("birds_cars", "groceries", "cells", "birds12_uncropped")
_MODELS = {"probe": "Probe", "dense": "Dense", "qpm": "QPM", "monoqpm": "MonoQPM"}
_ALPHA, _HALVINGS = 0.05, 100


def fit(data: Path, dataset: str, run: Path, seed: int, options: list[str]) -> None:
    own = [f"--data.root={data / dataset}"]
    if dataset == "birds_cars":
        own = [f"--config={Path(__file__).with_name('birds_cars.yaml')}"]
        own += [f"--data.first.root={data / 'birds100'}", f"--data.second.root={data / 'cars50'}"]
    own += [f"--run_dir={run}", f"--seed_everything={seed}", "--wandb.mode=disabled", "--report.draw=false"]
    with redirect_stdout(sys.stderr):
        if status := conceptlight_cli.main(["fit", "--config=folder_qpm.yaml", *own, *options]):
            sys.exit(status)


def measured(run: Path, model: str) -> tuple[float, float]:
    """The accuracy on the test images, and the size of THR sets over random halvings of all held-out images.

    An empty set counts as one class.
    """
    study = Study(run / "study")
    is_qpm = model.endswith("qpm")
    held_out = (
        study.held_out("qpm").through(read_model(run / "model").heads()[model]) if is_qpm else study.held_out(model)
    )
    logits, labels = torch.cat([held_out[0], held_out[2]]), torch.cat([held_out[1], held_out[3]]).numpy()
    scores, rng, sizes = conformal.scores(logits, "thr"), np.random.default_rng(0), []
    for _ in range(_HALVINGS):
        first, rest = np.array_split(rng.permutation(len(labels)), 2)
        sets = conformal.Calibration(scores[first, labels[first]]).sets(scores[rest], _ALPHA)
        sizes.append(sets.sum(axis=1).clip(min=1).mean())
    return (held_out[2].argmax(dim=1) == held_out[3]).float().mean().item(), fmean(sizes)


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__, allow_abbrev=False)
    parser.add_argument(
        "data", type=Path, help="the folder of birds100, cars50, groceries, cells and birds12_uncropped"
    )
    parser.add_argument("out", type=Path, help="where the runs go")
    parser.add_argument("--datasets", nargs="+", default=_DATASETS)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    arguments, options = parser.parse_known_args()
    print(f"| | {' | '.join(_MODELS.values())} | MonoQPM by seed |\n|---|{'---|' * (len(_MODELS) + 1)}")
    for dataset in arguments.datasets:
        runs = {seed: arguments.out / f"{dataset}-{seed}" for seed in arguments.seeds}
        for seed, run in runs.items():
            fit(arguments.data, dataset, run, seed, options)
        found = {model: np.array([measured(run, model) for run in runs.values()]) for model in _MODELS}
        cells = ["{:.1%}, {:.2f}".format(*each.mean(axis=0)) for each in found.values()]
        by_seed = ", ".join(f"{100 * accuracy:.1f}" for accuracy, _ in found["monoqpm"])
        print(f"| `{dataset}` | {' | '.join(cells)} | {by_seed} |", flush=True)


if __name__ == "__main__":
    main()
