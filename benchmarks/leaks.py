"""Ten classes in which every photo has a resized copy: are the reported figures those of fresh images?

python -m benchmarks.leaks CARS OUT [--seeds 10] [OPTIONS OF fit]

CARS has train/ and test/. The runs split the doubled train/ themselves, and test/ gives the fresh images.
"""

import argparse
from pathlib import Path
from statistics import fmean

import numpy as np
import torch
from PIL import Image

import conceptlight
from benchmarks.few_classes import metrics_of
from conceptlight import conformal
from conceptlight.io.images import open_image
from conceptlight.runs.study import Study
from conceptlight.serving.model_folder import read_model

_CLASSES = 10


def write_with_copies(folders: list[Path], root: Path) -> None:
    for file in (file for folder in folders for file in sorted(folder.iterdir())):
        (target := root / file.parent.name / file.name).parent.mkdir(parents=True, exist_ok=True)
        target.write_bytes(file.read_bytes())
        image = Image.open(file).convert("RGB")
        image.resize((image.width * 3 // 4, image.height * 3 // 4)).save(target.with_name(f"{file.stem}-small.jpg"))


def coverage_over_draws(run: Path, fresh: list[Path]) -> float:
    """Of the fresh images, as the mean over 200 draws of the calibration images from all that were held out."""
    model, held_out = read_model(run / "model"), Study(run / "study").held_out("qpm")
    with torch.no_grad():
        theirs = model.look(torch.stack([model.preprocessing(open_image(file)) for file in fresh])).features
        logits = model.logits(torch.cat([held_out.calibration, held_out.test, theirs]))
    names = [model.class_names.index(file.parent.name) for file in fresh]
    labels = [*held_out.calibration_labels.tolist(), *held_out.labels.tolist(), *names]
    own, new = np.split(conformal.scores(logits, "thr")[range(len(labels)), labels], [-len(fresh)])
    draws = (np.random.default_rng(seed).permutation(own)[: len(held_out.calibration)] for seed in range(200))
    return fmean(np.mean(new <= conformal.Calibration(each).threshold(0.1)) for each in draws)


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__, allow_abbrev=False)
    parser.add_argument("cars", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--seeds", type=int, default=10)
    arguments, options = parser.parse_known_args()
    folders = sorted((arguments.cars / "train").iterdir())[:_CLASSES]
    write_with_copies(folders, root := arguments.out / "images")
    fresh = [file for folder in folders for file in sorted((arguments.cars / "test" / folder.name).iterdir())]
    print("Seed: reported accuracy, fresh accuracy, reported THR coverage, fresh THR coverage, that over draws")
    rows: list[list[float]] = []
    for seed in range(arguments.seeds):
        run = arguments.out / str(seed)
        metrics = metrics_of(root, run, seed, ["--config=folder_qpm.yaml", "--report.draw=false", *options])
        answers = conceptlight.load(run).predict(fresh, score="thr", allow_empty=True)
        pairs = list(zip((file.parent.name for file in fresh), answers, strict=True))
        right = fmean([name == each.label for name, each in pairs])
        covered = fmean([name in each.prediction_set for name, each in pairs])
        rows.append(
            [
                metrics["monoqpm/accuracy"],
                right,
                metrics["monoqpm/thr_coverage"],
                covered,
                coverage_over_draws(run, fresh),
            ]
        )
        print(f"{seed}:", *(f"{each:.1%}" for each in rows[-1]), flush=True)
    errors = np.std(rows, axis=0, ddof=1) / np.sqrt(len(rows))
    print("Mean:", *(f"{mean:.1%} ± {error:.1%}" for mean, error in zip(np.mean(rows, axis=0), errors, strict=True)))


if __name__ == "__main__":
    main()
