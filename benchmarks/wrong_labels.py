"""How many of `review`'s top rows are the training labels that were made wrong, for as many rows as there are of those.

python -m benchmarks.wrong_labels ROOT... [--share 0.05] [--seeds 0 1 2] [--shrinkages 0.2 0.5 0.8] [--fit OUT]

ROOT has class folders, or is CUB's. No held-out image is read, unless --fit also runs `fit` and `review` once.
"""

import argparse
import io
import json
import sys
from contextlib import redirect_stdout
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

import conceptlight_cli
from benchmarks.recipe import settings_of, training_tokens
from conceptlight.io.files import for_a_spreadsheet
from conceptlight.review.doubts import SHRINKAGE, doubts_about
from datamodules import ImageDataModule


def spoilt(labels: Tensor, share: float, seed: int) -> Tensor:
    """That share of them is changed, each to any other class."""
    rng, wrong, n_classes = np.random.default_rng(seed), labels.clone(), int(labels.max()) + 1
    rows = rng.permutation(len(labels))[: round(share * len(labels))]
    wrong[rows] = (labels[rows] + torch.from_numpy(rng.integers(1, n_classes, len(rows)))) % n_classes
    return wrong


def found(cls: Tensor, labels: Tensor, wrong: Tensor, shrinkage: float) -> float:
    margins, is_wrong = doubts_about(cls, wrong, int(labels.max()) + 1, shrinkage).margins, wrong != labels
    top = margins.argsort()[: int(is_wrong.sum())]
    return (is_wrong[top] & (margins[top] < 0)).float().mean().item()


def found_by_the_commands(data: ImageDataModule, wrong: Tensor, run: Path) -> float:
    names, training = data.catalog.class_names, data.catalog.of("train")
    rows = [[data.path_of(each), names[label], "train"] for each, label in zip(training, wrong.tolist(), strict=True)]
    planted = {row[0] for row, each in zip(rows, training, strict=True) if row[1] != names[each.label]}
    rows += [[data.path_of(each), names[each.label], "test"] for each in data.catalog.samples if each.split != "train"]
    run.parent.mkdir(parents=True, exist_ok=True)
    (table := run.with_suffix(".csv")).write_bytes(for_a_spreadsheet([["path", "label", "split"], *rows]))
    options = [f"--data.root={data.folder}", f"--data.labels={table}", "--wandb.mode=disabled", "--report.draw=false"]
    with redirect_stdout(sys.stderr):
        conceptlight_cli.main(["fit", "--config=folder_qpm.yaml", f"--run_dir={run}", *options])
    with redirect_stdout(printed := io.StringIO()):
        conceptlight_cli.main(["review", f"--run_dir={run}", "--json", f"--rows={len(planted)}"])
    return sum(row["name"] in planted for row in json.loads(printed.getvalue())["suspect_labels"]) / len(planted)


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("roots", type=Path, nargs="+")
    parser.add_argument("--share", type=float, default=0.05)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2, 3, 4])
    parser.add_argument("--shrinkages", type=float, nargs="+", default=[SHRINKAGE])
    parser.add_argument("--fit", type=Path, metavar="OUT", help="where the runs go")
    chosen = parser.parse_args()
    columns = [*(f"Shrinkage {each:g}" for each in chosen.shrinkages), *["By the commands"] * bool(chosen.fit)]
    print(f"| | {' | '.join(columns)} |\n|---|{'---|' * len(columns)}")
    for root in chosen.roots:
        kind = ["--data=datamodules.CUBDataModule"] * (root / "CUB_200_2011").exists()
        settings = settings_of(["folder_qpm.yaml"], [*kind, f"--data.root={root}", "--data.image_size=168"])
        _, tokens, labels = training_tokens(settings)
        wrongs = [spoilt(labels, chosen.share, seed) for seed in chosen.seeds]
        shares = [[found(tokens.cls, labels, wrong, each) for wrong in wrongs] for each in chosen.shrinkages]
        cells = [f"{np.mean(own):.0%} ({min(own):.0%} to {max(own):.0%})" for own in shares]
        if chosen.fit:
            cells.append(f"{found_by_the_commands(settings.data, wrongs[0], chosen.fit / root.name):.0%}")
        print(f"| `{root.name}` | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
