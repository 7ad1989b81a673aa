"""DOT-CBM on the first ten classes of CUB, with CUB's own attributes, with given tables, and with a random one.

python -m benchmarks.concept_tables CUB OUT TABLE [TABLE ...]
"""

import argparse
import json
import sys
from contextlib import redirect_stdout
from pathlib import Path

import numpy as np

import conceptlight_cli
from conceptlight.concept_sets import write_table
from datamodules import CUBDataModule

_CLASSES = 10
_FIT = ["fit", "--config=folder_dotcbm.yaml", "--data=CUBDataModule", "--data.image_size=168", "--wandb.mode=disabled"]
_FIT += ["--grounding.enabled=false"]


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("cub", type=Path)
    parser.add_argument("out", type=Path, help="where the runs go")
    parser.add_argument("tables", type=Path, nargs="+")
    arguments = parser.parse_args()
    classes = CUBDataModule(root=arguments.cub, classes=_CLASSES).catalog.class_names
    coin_tosses = np.random.default_rng(0).integers(2, size=(_CLASSES, 2 * _CLASSES))
    write_table(
        random := arguments.out / "random.csv", classes, [f"trait {j}" for j in range(2 * _CLASSES)], coin_tosses
    )
    options = {"CUB's attributes": ["--concept_set.threshold=0.5", "--concept_set.min_classes=1"]}
    options |= {str(table): [f"--concept_set.table={table}"] for table in (*arguments.tables, random)}
    print("| Table | Concepts | Accuracy | Linear probe |\n|---|---|---|---|")
    for number, (name, own) in enumerate(options.items()):
        run_dir = arguments.out / str(number)
        data = [f"--data.root={arguments.cub}", f"--data.classes={_CLASSES}", f"--run_dir={run_dir}"]
        with redirect_stdout(sys.stderr):
            if status := conceptlight_cli.main([*_FIT, *data, *own, "--report.draw=false"]):
                sys.exit(status)
        metrics, model = (json.loads((run_dir / file).read_text()) for file in ("metrics.json", "model/model.json"))
        accuracies = " | ".join(f"{metrics[f'{key}/accuracy']:.1%}" for key in ("dotcbm", "probe"))
        print(f"| {name} | {len(model['concepts'])} | {accuracies} |", flush=True)


if __name__ == "__main__":
    main()
