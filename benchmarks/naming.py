"""Features born with names on CUB: how many are named, how many of their statements are true, and at what accuracy.

python -m benchmarks.naming CUB OUT [--seeds 0 1 2] [--sentences 10] [OPTIONS OF fit]

The model gets class labels and the words below. CUB's attributes only score it.
"""

import argparse
import json
import sys
from contextlib import redirect_stdout
from pathlib import Path
from statistics import fmean

import numpy as np

import conceptlight_cli
from conceptlight.arrays import Array
from conceptlight.concept_sets.class_names import spoken
from conceptlight.naming.born import BornNames
from conceptlight.qpm.stored import StoredQPM
from conceptlight.serving.model_folder import read_model
from datamodules import CUBDataModule
from datamodules.catalog import Catalog

OBJECT, PARTS = "bird", "head, beak, breast, belly, back, wing, tail, leg"
_TRUE_FROM = 0.25  # Of the annotators.
_IN_CUBS_WORDS = {"beak": "bill", "beige": "buff", "speckled": "spotted"}
_COLOURED_PARTS = {"head": "crown", "tail": "upper tail"}

Name = tuple[str, str]


def names_of(born: BornNames, feature_parts: list[int]) -> list[Name | None]:
    """Each feature's look and part, as they are shown. One that lacks either has no name."""
    words = zip(born.looks, (born.parts[part] for part in feature_parts), strict=True)
    return [(look, part) if look and part else None for look, part in words]


def is_true(name: Name, catalog: Catalog) -> Array:
    """bool [C]. What CUB does not ask about, such as a striped leg, counts as false."""
    assert catalog.attributes is not None
    look, part = (_IN_CUBS_WORDS.get(word, word) for word in name)
    asked = (f"{_COLOURED_PARTS.get(part, part)} color: {look}", f"{part} pattern: {look}")
    return catalog.attributes[:, np.isin(catalog.attribute_names, asked)].max(axis=1, initial=0) >= _TRUE_FROM


def scores(names: list[Name | None], assignment: Array, catalog: Catalog) -> dict[str, float]:
    """A statement is a class with one of its named features."""
    said = assignment[:, [name is not None for name in names]]
    truth = np.stack([is_true(name, catalog) for name in names if name], axis=1)
    return {
        "Features named": fmean(name is not None for name in names),
        "Statements true": truth[said].mean(),
        "True by chance": np.broadcast_to(truth.mean(axis=0), truth.shape)[said].mean(),
    }


def fit(cub: Path, run_dir: Path, seed: int, options: list[str]) -> None:
    data = {"class_path": "datamodules.CUBDataModule", "init_args": {"root": str(cub), "class_step": 2}}
    own = [f"--data={json.dumps(data)}", f"--naming.object={OBJECT}", f"--naming.parts={PARTS}"]
    own += [f"--run_dir={run_dir}", f"--seed_everything={seed}", "--wandb.mode=disabled", "--report.draw=false"]
    with redirect_stdout(sys.stderr):
        if status := conceptlight_cli.main(["fit", "--config=folder_named_qpm.yaml", *own, *options]):
            sys.exit(status)


def measured(run_dir: Path, catalog: Catalog) -> tuple[dict[str, float], list[str]]:
    """The figures, and a sentence for each class, in which a false statement is struck out."""
    model, metrics = read_model(run_dir / "model"), json.loads((run_dir / "metrics.json").read_text())
    assert isinstance(model, StoredQPM)
    assert model.born is not None
    assert model.qpm.feature_parts is not None
    names, assignment = names_of(model.born, model.qpm.feature_parts.tolist()), model.concepts.assignment
    shown = {concept.feature: concept.stem for concept in model.concept_list()}

    def statement(label: int, feature: int) -> str:
        is_false = (name := names[feature]) and not is_true(name, catalog)[label]
        return f"~~{shown[feature]}~~" if is_false else shown[feature]

    sentences = [
        f"{spoken(name)}: {'; '.join(statement(label, int(each)) for each in np.flatnonzero(assignment[label]))}."
        for label, name in enumerate(catalog.class_names)
    ]
    titles = {"qpm": "Accuracy", "unnamed": "Without names", "probe": "Probe"}
    return scores(names, assignment, catalog) | {v: metrics[f"{k}/accuracy"] for k, v in titles.items()}, sentences


def print_rows(rows: dict[str, dict[str, float]], with_head: bool = True) -> None:
    if with_head:
        columns = next(iter(rows.values()))
        print("| |", " | ".join(columns), "|\n|---" + "|---" * len(columns) + "|")
    for title, row in rows.items():
        print(f"| {title} |", " | ".join(f"{value:.1%}" for value in row.values()), "|", flush=True)


def mean_of(rows: list[dict[str, float]]) -> dict[str, float]:
    return {key: fmean(row[key] for row in rows) for key in rows[0]}


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__, allow_abbrev=False)
    parser.add_argument("cub", type=Path, help="in the official layout; every second class is used")
    parser.add_argument("out", type=Path, help="where the runs go")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--sentences", type=int, default=10, help="of evenly spaced classes, from the first seed")
    arguments, options = parser.parse_known_args()
    for seed in arguments.seeds:
        fit(arguments.cub, arguments.out / str(seed), seed, options)
    catalog = CUBDataModule(root=arguments.cub, class_step=2).listing.catalog
    results = {f"Seed {seed}": measured(arguments.out / str(seed), catalog) for seed in arguments.seeds}
    rows, sentences = {title: row for title, (row, _) in results.items()}, next(iter(results.values()))[1]
    print_rows(rows | {"Mean": mean_of([*rows.values()])})
    print("", *(f"- {each}" for each in sentences[:: max(len(sentences) // arguments.sentences, 1)]), sep="\n")


if __name__ == "__main__":
    main()
