"""Mean coverage of a run's stored model over random splits of its held-out images.

python -m benchmarks.coverage RUN
"""

import argparse
import math
from pathlib import Path

import numpy as np
import torch

from conceptlight import conformal
from conceptlight.runs.study import Study
from conceptlight.serving.model_folder import read_model

_SPLITS = 200
_ALPHAS = (0.05, 0.1, 0.2)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    run = parser.parse_args().run
    model, study = read_model(run / "model", calibration=0), Study(run / "study")
    held_out = study.held_out("qpm").through(model.logits) if model.kind == "qpm" else study.held_out(model.kind)
    logits, labels = torch.cat([held_out[0], held_out[2]]), torch.cat([held_out[1], held_out[3]]).numpy()
    n, rng = len(held_out.calibration), np.random.default_rng(0)
    print("| Score | alpha | Promised | Mean coverage | Standard error | Set size |\n|---|---|---|---|---|---|")
    for score in ("thr", "aps", "raps"):
        results = []
        for _ in range(_SPLITS):
            scores = conformal.scores(logits, score, rng.random(len(labels)))
            first, rest = np.split(rng.permutation(len(labels)), [n])
            calibration = conformal.Calibration(scores[first, labels[first]])
            sets = (calibration.sets(scores[rest], alpha) for alpha in _ALPHAS)
            results.append([(own[np.arange(len(rest)), labels[rest]].mean(), own.sum(axis=1).mean()) for own in sets])
        means, errors = np.mean(results, axis=0), np.std(results, axis=0, ddof=1) / math.sqrt(_SPLITS)
        for alpha, (coverage, size), (error, _) in zip(_ALPHAS, means, errors, strict=True):
            promised = f"{1 - alpha:.2%} to {1 - alpha + 1 / (n + 1):.2%}"
            print(f"| {score.upper()} | {alpha} | {promised} | {coverage:.2%} | {100 * error:.2f} | {size:.2f} |")


if __name__ == "__main__":
    main()
