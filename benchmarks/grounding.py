"""Are DOT-CBM's concepts seen in the image, at the place that is shown? Finished runs are not repeated.

python -m benchmarks.grounding DATA OUT [--rows "3 marks" ...] [--seeds 0 1 2] [--on_training_images] [--KEY=VALUE ...]

DATA holds birds100 and cells. With --on_training_images, half of the birds' training images stand in for the held-out
ones. Settings are chosen on those figures, as in --grounding.depth=0.5.
"""

import argparse
import json
import re
import sys
from collections import Counter
from collections.abc import Sequence
from contextlib import redirect_stdout
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean

import numpy as np
import torch

import conceptlight_cli
from conceptlight import inference
from conceptlight.arrays import Array
from conceptlight.dotcbm.concept_set import PRESENT
from conceptlight.dotcbm.stored import StoredDOTCBM
from conceptlight.dotcbm.transplant import random_grafts, transplant_metrics
from conceptlight.serving.model_folder import read_model
from conceptlight_pipelines.encoding import EncodeSettings
from datamodules import CUBDataModule, GeneratedDataModule, ImageDataModule
from datamodules.catalog import Catalog, Sample
from datamodules.loaders.encoded import EncodedImages
from datamodules.synthetic.creatures import OUTLINES, Creature
from datamodules.synthetic.grafts import grafted

_HERE = Path(__file__).parent
_PAPERS = ["--grounding.enabled=false"]
_UNIFORM = ["--bottleneck.patch_prior=uniform", "--bottleneck.concept_prior=uniform"]
_NO_ORTHOGONALITY = ["--concepts.visual_orthogonality=0", "--concepts.text_orthogonality=0"]
_THREE, _TWENTY, _FEWER = "--keypoints.images=3", "--keypoints.images=20", "--data.train_per_class=15"
ROWS = {
    "no marks": ("birds", []),
    "3 marks": ("birds", [_THREE]),
    "20 marks": ("birds", [_TWENTY]),
    "15 a class, no marks": ("birds", [_FEWER]),
    "15 a class, 3 marks": ("birds", [_FEWER, _THREE]),
    "generated, no marks": ("generated", []),
    "generated, 3 marks": ("generated", [_THREE]),
    "generated, 20 marks": ("generated", [_TWENTY]),
    "cells": ("cells", []),
}
ABLATIONS = {
    "no transport": ("birds", [_THREE, "--bottleneck.transport=false"]),
    "sharper transport": ("birds", [_THREE, "--bottleneck.epsilon=0.02"]),
    "uniform concept prior": ("birds", [_THREE, "--bottleneck.concept_prior=uniform"]),
    "last block": ("birds", [_THREE, "--grounding.depth=1"]),
    "adapters": ("birds", _PAPERS),
    "adapters, 20 marks": ("birds", [*_PAPERS, _TWENTY]),
    "adapters, no orthogonality": ("birds", [*_PAPERS, *_NO_ORTHOGONALITY]),
    "adapters, uniform priors": ("birds", [*_PAPERS, *_UNIFORM, *_NO_ORTHOGONALITY]),
    "adapters, no transport": ("birds", [*_PAPERS, "--bottleneck.transport=false", *_UNIFORM, *_NO_ORTHOGONALITY]),
    "adapters, printed activation": ("birds", [*_PAPERS, "--bottleneck.activation=printed"]),
}
_PERCENT = ("probe", "accuracy", "random_table_accuracy", "concept_accuracy")
_SHARES = ("pointing", "part_mean_pointing", "shown", "shown_pointing", "shown_part_mean_pointing", "map", "square_map")
_TESTS = ("transplant_follows", "transplant_stays", "recoloured", "within_class_auc")
_GRAFTED_PARTS, _GRAFTS, _RECOLOURED = ("crown", "breast", "wing", "belly"), 300, 160


@dataclass(kw_only=True, eq=False)
class Birds(CUBDataModule):
    """CUB with fewer training images.

    Args:
        train_per_class: The most that a class keeps.
        halves: Every second training image is held out, in place of the official test images.
    """

    train_per_class: int = 1000
    halves: bool = False

    def _read(self, seed: int) -> Catalog:
        catalog, seen, samples = super()._read(seed), Counter[int](), []
        for sample in catalog.samples:
            seen[sample.label] += sample.split == "train"
            if sample.split != "train":
                samples += [sample] * (not self.halves)
            elif self.halves and seen[sample.label] % 2 == 0:
                samples.append(sample._replace(split="held_out"))
            elif self.halves or seen[sample.label] <= self.train_per_class:
                samples.append(sample)
        return replace(catalog, samples=samples)


def found_in(model: StoredDOTCBM, data: ImageDataModule, samples: Sequence[Sample]) -> Array:
    """bool [samples, M]"""
    images = data.resized_by(model.encoder.blueprint.interpolation)
    images.use(replace(data.catalog, samples=list(samples)), data.split)
    tokens = EncodedImages(images, model.encoder, EncodeSettings().folder(), torch.device("cpu"))
    tokens.fill_cache()
    return inference.predict(model.dotcbm, tokens.evaluation_loader("test")).features.numpy() >= PRESENT


def transplant(model: StoredDOTCBM, data: ImageDataModule) -> dict[str, float]:
    """Of colours alone, on four large parts. `fit` itself grafts every part, and counts all of its concepts."""
    samples, labels = data.catalog.of("test"), data.catalog.labels("test")
    parts = [each.annotation.parts() if each.annotation else [] for each in samples]
    grafts = random_grafts(parts, labels, _GRAFTED_PARTS, _GRAFTS, data.seed or 0)
    found = found_in(model, data, [*samples, *grafted(samples, grafts, model.encoder.blueprint.size)])
    colours = [
        part if "color" in name else None for name, part in zip(model.concept_names, model.concept_parts, strict=True)
    ]
    truth = model.dotcbm.class_concepts.numpy()[labels] >= PRESENT
    return transplant_metrics(grafts, found[: len(samples)], found[len(samples) :], truth, parts, colours)


def recolouring(model: StoredDOTCBM, data: ImageDataModule) -> dict[str, float]:
    """One part of a test creature gets a colour that no class has with the rest. All its concepts must be right."""
    random, samples, wanted = np.random.default_rng(data.seed), [], []
    for sample in data.catalog.of("test")[:_RECOLOURED]:
        creature = sample.picture
        assert isinstance(creature, Creature)
        part = [*OUTLINES[creature.family]][place := int(random.integers(len(creature.colours)))]
        colours = [name.split()[0] for name in model.concept_names if name.endswith(f" {part}")]
        new = str(random.choice([each for each in colours if each != creature.colours[place]]))
        scheme = (
            *creature.colours[:place],
            new,
            *creature.colours[place + 1 :],
        )  # Classes differ in two parts or more.
        samples.append(sample._replace(picture=replace(creature, colours=scheme)))
        wanted.append({model.concept_names.index(f"{each} {part}"): each == new for each in colours})
    pairs = zip(found_in(model, data, samples), wanted, strict=True)
    return {"recoloured": fmean(found[[*own]].tolist() == [*own.values()] for found, own in pairs)}


def measured(row: str, seed: int, arguments: argparse.Namespace, options: list[str]) -> dict[str, float]:
    dataset, own = (ROWS | ABLATIONS)[row]
    halves, root = arguments.on_training_images, arguments.data / "birds100"
    own = [
        *own,
        *options,
        f"--seed_everything={seed}",
        "--localization.transplants=0",
        "--localization.every_n_epochs=0",
    ]
    run_dir = arguments.out / re.sub(r"[^a-z0-9.]+", "-", " ".join([row, *options, "halves" * halves, str(seed)]))
    configs = {
        "birds": [
            f"--config={_HERE}/birds_dotcbm.yaml",
            "--data=benchmarks.grounding.Birds",
            f"--data.root={root}",
            f"--data.halves={halves}",
        ],
        "generated": [f"--config={_HERE}/generated_dotcbm.yaml"],
        "cells": [
            f"--data.root={arguments.data}/cells",
            f"--concept_set.per_image={arguments.data}/cells/attributes.csv",
        ],
    }
    if not (run_dir / "figures" / "interventions.csv").exists():
        quiet = [
            "--wandb.mode=disabled",
            "--report.draw=false",
            "--data.calibration_share=0.33",
            f"--run_dir={run_dir}",
        ]
        with redirect_stdout(sys.stderr):
            if status := conceptlight_cli.main(["fit", "--config=folder_dotcbm.yaml", *configs[dataset], *own, *quiet]):
                sys.exit(status)
    metrics = json.loads((run_dir / "metrics.json").read_text())
    found = {key.removeprefix("dotcbm/"): value for key, value in metrics.items()} | {
        "probe": metrics["probe/accuracy"]
    }
    model = read_model(run_dir / "model")
    assert isinstance(model, StoredDOTCBM)
    pairs = zip(model.concept_parts, model.places, strict=True)
    found |= {f"confidence_{part}": place.confidence for part, place in pairs if place.confidence is not None}
    if dataset == "birds":
        birds = Birds(root=root, class_step=2, image_size=224, halves=halves, seed=seed)
        found |= transplant(model, birds)
        scored = (
            place for part, place in zip(model.concept_parts, model.places, strict=True) if part in birds.catalog.parts
        )
        found["shown"] = fmean(place.is_known for place in scored)
    elif dataset == "generated":
        found |= recolouring(
            model, GeneratedDataModule(image_size=224, train_per_class=30, held_out_per_class=12, seed=seed)
        )
    return found


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__, allow_abbrev=False)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path, help="where the run folders go")
    parser.add_argument("--rows", nargs="+", choices=[*ROWS, *ABLATIONS], default=[*ROWS])
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2], help="the table has the mean over them")
    parser.add_argument("--on_training_images", action="store_true")
    arguments, options = parser.parse_known_args()
    styles = dict.fromkeys(_PERCENT, ".1%") | dict.fromkeys((*_SHARES, *_TESTS), ".3f")
    print(f"| | {' | '.join(styles)} |\n|{'---|' * (len(styles) + 1)}")
    by_name = list[str]()
    for row in arguments.rows:
        runs = [measured(row, seed, arguments, options) for seed in arguments.seeds]
        values = {key: [run[key] for run in runs if key in run] for key in styles}
        cells = (format(fmean(own), styles[key]) if own else "" for key, own in values.items())
        print(f"| {row} | {' | '.join(cells)} |", flush=True)
        named = (key.removeprefix("confidence_") for key in runs[0] if key.startswith("confidence_"))
        for part in (part for part in named if f"pointing_{part}" in runs[0]):
            confidence, pointing = (fmean(run[f"{key}_{part}"] for run in runs) for key in ("confidence", "pointing"))
            by_name.append(f"| {row} | {part} | {confidence:.2f} | {pointing:.2f} |")
    if by_name:
        print("\n| | part, found by its name | confidence | pointing |\n|---|---|---|---|", *by_name, sep="\n")


if __name__ == "__main__":
    main()
