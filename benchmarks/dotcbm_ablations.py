"""DOT-CBM with one thing changed at a time, as a Markdown table. Finished runs are not repeated.

python -m benchmarks.dotcbm_ablations OUT [--seeds 0 1 2] [--rows "Full" ...] OPTIONS OF fit
"""

import argparse
import json
import re
import sys
from contextlib import redirect_stdout
from pathlib import Path
from statistics import fmean

import conceptlight_cli

_UNIFORM = ["--bottleneck.patch_prior=uniform", "--bottleneck.concept_prior=uniform"]
_NO_ORTHOGONALITY = ["--concepts.visual_orthogonality=0", "--concepts.text_orthogonality=0"]

ROWS = {
    "No transport": ["--bottleneck.transport=false", *_UNIFORM, *_NO_ORTHOGONALITY],
    "Transport, uniform priors": [*_UNIFORM, *_NO_ORTHOGONALITY],
    "Transport and priors": _NO_ORTHOGONALITY,
    "Full": [],
    "Full, keypoints on 20 images": ["--keypoints.images=20"],
    "Printed activation": ["--bottleneck.activation=printed"],
}
_COLUMNS = {
    "accuracy": ("Accuracy", ".1%"),
    "concept_accuracy": ("Concept accuracy", ".1%"),
    "pointing": ("Pointing", ".2f"),
    "prior_pointing": ("Baseline's pointing", ".2f"),
    "map": ("mAP@0.5", ".3f"),
    "miou": ("mIoU", ".2f"),
}


def metrics_of(row: str, seed: int, out: Path, options: list[str]) -> dict[str, float]:
    run_dir = out / f"{re.sub(r'[^a-z0-9]+', '-', row.lower())}-{seed}"
    with redirect_stdout(sys.stderr):
        if status := conceptlight_cli.main(
            ["fit", *options, *ROWS[row], f"--seed_everything={seed}", f"--run_dir={run_dir}"]
        ):
            sys.exit(status)
    return json.loads((run_dir / "metrics.json").read_text())


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__, allow_abbrev=False)
    parser.add_argument("out", type=Path, help="where the run folders go")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0], help="the table has the mean over them")
    parser.add_argument("--rows", nargs="+", choices=list(ROWS), default=list(ROWS))
    arguments, options = parser.parse_known_args()
    lines = [["", *(title for title, _ in _COLUMNS.values())], ["---"] * (1 + len(_COLUMNS))]
    for row in arguments.rows:
        runs = [metrics_of(row, seed, arguments.out, options) for seed in arguments.seeds]
        lines.append([row])
        for key, (_, style) in _COLUMNS.items():
            values = [run[f"dotcbm/{key}"] for run in runs if f"dotcbm/{key}" in run]
            lines[-1].append(format(fmean(values), style) if values else "")
    print("\n".join(f"| {' | '.join(cells)} |" for cells in lines))


if __name__ == "__main__":
    main()
