"""How the default score was chosen: each score on the answers that finished runs got on folds of their training images.

python -m benchmarks.scores RUN [RUN ...]

No held-out image is read. Half of the answers calibrate and half are judged, 30 times over.
"""

import sys
from pathlib import Path

import numpy as np

from conceptlight.arrays import Array
from conceptlight.conformal import Calibration
from conceptlight.conformal.nonconformity import LOGIT_SCORES, Outputs
from conceptlight.qpm.study import QPMStudy

_ALPHA, _DRAWS = 0.05, 30
_SCORES = ("thr", "aps", "raps", "saps")


def measured(run: Path, score: str) -> Array:
    """The size of sets that are never empty, the coverage of the least confident fifth, and of the worst class."""
    fitter, rng = QPMStudy(run / "study").fitter(), np.random.default_rng(0)
    if fitter.unseen is None:
        sys.exit(f"{run} has no answers on folds. Train it with folder_qpm.yaml.")
    logits, labels = fitter.unseen.logits, fitter.unseen.labels.numpy()
    confidence, top = (each.numpy() for each in (logits / fitter.whole.temperature).softmax(dim=1).max(dim=1))
    function, rows = fitter.whole.tempered(LOGIT_SCORES)[score], np.arange(len(labels))
    covered, judged, sizes = np.zeros(len(labels)), np.zeros(len(labels)), []
    for _ in range(_DRAWS):
        scores = function(Outputs(logits, logits), rng.random(len(labels)))
        first, rest = np.array_split(rng.permutation(rows), 2)
        sets = Calibration(scores[first, labels[first]]).sets(scores, _ALPHA)
        sets[rows, top] = True
        covered[rest] += sets[rest, labels[rest]]
        judged[rest] += 1
        sizes.append(sets[rest].sum(axis=1).mean())
    is_hard = confidence <= np.quantile(confidence, 0.2)
    of_classes = np.bincount(labels, covered) / np.bincount(labels, judged)
    return np.array([np.mean(sizes), covered[is_hard].sum() / judged[is_hard].sum(), of_classes.min()])


def main(runs: list[Path]) -> None:
    """Runs whose names differ only after the last hyphen are averaged."""
    print(f"| | {' | '.join(map(str.upper, _SCORES))} |\n|---|{'---|' * len(_SCORES)}")
    for name in dict.fromkeys(run.name.rsplit("-", 1)[0] for run in runs):
        own = [run for run in runs if run.name.rsplit("-", 1)[0] == name]
        means = (np.mean([measured(run, score) for run in own], axis=0) for score in _SCORES)
        print(f"| `{name}` | {' | '.join('{:.2f}, {:.0%}, {:.0%}'.format(*each) for each in means)} |", flush=True)


if __name__ == "__main__":
    main([*map(Path, sys.argv[1:])]) if sys.argv[1:] else sys.exit(__doc__)
