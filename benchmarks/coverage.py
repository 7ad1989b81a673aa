"""Mean coverage of a run's stored model over random splits of its held-out images.

python -m benchmarks.coverage RUN
"""

import argparse
import math
from pathlib import Path

import numpy as np

from benchmarks.draws import Pool
from conceptlight.conformal.tuning import ALPHAS
from conceptlight.serving.model_folder import read_model

_SPLITS = 200


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    run = parser.parse_args().run
    pool = Pool.of(run, read_model(run / "model").name)
    above = 100 / (pool.n_calibrating + 1)
    print(f"In theory, coverage lies between 1 - alpha and {above:.2f} points above that.\n")
    print(f"| | {' | '.join(f'alpha {alpha}' for alpha in ALPHAS)} |\n|---|{'---|' * len(ALPHAS)}")
    for score in pool.measures.scores:
        draws = pool.draws(score, ALPHAS, _SPLITS, allow_empty=True)
        found = [sets[:, np.arange(len(rows)), pool.labels[rows]].mean(axis=1) for rows, sets in draws]
        cells = zip(np.mean(found, axis=0), np.std(found, axis=0, ddof=1) / math.sqrt(_SPLITS), strict=True)
        print(f"| {score} | {' | '.join(f'{mean:.2%} ±{100 * error:.2f}' for mean, error in cells)} |", flush=True)


if __name__ == "__main__":
    main()
