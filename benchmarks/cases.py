"""The solver and the splitter on stored inputs with known answers:  python -m benchmarks.cases FOLDER"""

import sys
import time
from pathlib import Path

import numpy as np

from conceptlight import conformal, qp
from conceptlight.arrays import Array
from conceptlight.qpm.metrics import concept_metrics
from splitters import ConceptSplit, MonoQPMSplitter

_CALIBRATION_SPLITS = 20


def solver_figures(path: Path) -> dict[str, float]:
    case = np.load(path)
    affinity = case["affinity"].astype(np.float64)
    redundancy = qp.redundancy(affinity, threshold=float(case["threshold"]))
    sizes = int(case["n_features"]), int(case["n_per_class"])
    pairs, clock = qp.nearest_pairs(affinity, affinity.shape[1] // 2), [time.process_time()]
    solution = qp.solve(affinity, redundancy, case["bias"], *sizes, progress=True)
    clock.append(time.process_time())
    paired = qp.solve(affinity, redundancy, case["bias"], *sizes, pairs=pairs, progress=True)
    plain_seconds, paired_seconds = np.diff([*clock, time.process_time()])
    shared = (paired.assignment[pairs[:, 0]] & paired.assignment[pairs[:, 1]]).sum(axis=1)
    best_known = float(case["best_known"])
    return {
        "objective": solution.objective,
        "best_known": best_known,
        "ratio": solution.objective / best_known,
        "seconds": plain_seconds,
        "paired/objective": paired.objective,
        "paired/share_of_pairs_met": float(np.mean(shared == sizes[1] - 1)),
        "paired/share_of_distinct_classes": len(np.unique(paired.assignment, axis=0)) / len(paired.assignment),
        "paired/time_ratio": paired_seconds / plain_seconds,
    }


def splitter_figures(path: Path) -> dict[str, float]:
    case = np.load(path)
    arguments = (case[name] for name in ("layer_widths", "labels", "features", "assignment"))
    splits = {
        "qpm": ConceptSplit.unsplit(case["assignment"]),
        "monoqpm": MonoQPMSplitter().split(case["codes"] / 255, *arguments),
    }
    logits = {model: split.logits(case["test_features"]) for model, split in splits.items()}
    same_domain = (case["is_car"][:, None] == case["is_car"]).astype(float)
    figures = {"same_top_1": float(np.mean(logits["qpm"].argmax(axis=1) == logits["monoqpm"].argmax(axis=1)))}
    for model, split in splits.items():
        figures |= {f"{model}/{name}": value for name, value in concept_metrics(split, same_domain).items()}
        for score in ("thr", "aps"):
            figures[f"{model}/{score}_fuzziness"] = _mean_fuzziness(logits[model], case["test_labels"], score)
    return figures


def _mean_fuzziness(logits: Array, labels: Array, score: str) -> float:
    """Over random splits that calibrate on a third of the images."""
    results = []
    for seed in range(_CALIBRATION_SPLITS):
        first, rest = np.split(np.random.default_rng(seed).permutation(len(labels)), [len(labels) // 3])
        results.append(conformal.evaluate(logits[first], labels[first], logits[rest], labels[rest], score, seed=seed))
    return float(np.mean([result.fuzziness for result in results]))


def main(folder: Path) -> None:
    for kind, measure in {"qp": solver_figures, "split": splitter_figures}.items():
        if not (paths := sorted(folder.glob(f"{kind}/*.npz"))):
            sys.exit(f"{folder / kind} holds no .npz file. Pass the folder that has qp/ and split/.")
        for path in paths:
            print(path.name, *(f"  {name} {value:.5f}" for name, value in measure(path).items()), sep="\n")


if __name__ == "__main__":
    main(Path(sys.argv[1])) if len(sys.argv) == 2 else sys.exit(__doc__)
