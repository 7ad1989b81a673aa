"""What approximate tokens of the training images cost in accuracy: `folder_qpm.yaml` on the groceries, three seeds.

Nothing is timed, so it uses your own feature cache.
"""

from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks import four_datasets
from benchmarks.draws import Pool
from benchmarks.speed.encoding import GROCERIES, NO_GROCERIES, precisions
from benchmarks.speed.measuring import Row

_SEEDS = (0, 1, 2)


def rows() -> Iterator[Row]:
    if not GROCERIES.is_dir():
        yield Row("Accuracy on approximate tokens", "", NO_GROCERIES)
        return
    exact = _accuracies("fp32")
    for precision in precisions()[1:]:
        ours = _accuracies(precision)
        error = np.std(ours - exact, ddof=1) / len(_SEEDS) ** 0.5
        result = f"{100 * (ours - exact).mean():+.2f} ±{100 * error:.2f} points: {_listed(ours)}"
        yield Row(f"Accuracy on all held-out `groceries`, trained on {precision} tokens", _listed(exact), result)


def _accuracies(precision: str) -> np.ndarray:
    with TemporaryDirectory() as folder:
        runs = {seed: Path(folder, str(seed)) for seed in _SEEDS}
        for seed, run in runs.items():
            options = [f"--encode.precision={precision}", "--trainer.devices=1"]
            four_datasets.fit(GROCERIES.parent, GROCERIES.name, run, seed, options)
        return np.array([Pool.of(run, "monoqpm").accuracy for run in runs.values()])


def _listed(accuracies: np.ndarray) -> str:
    return f"{accuracies.mean():.2%} ({', '.join(f'{each:.1%}' for each in accuracies)})"
