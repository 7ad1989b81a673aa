"""Where the maps of a QPM on a frozen encoder lie, on its test images.

python -m benchmarks.places RUN... [--boxes boxes.csv] [--split train]

Purity needs CUB's keypoints. The boxes' columns are path, left, top, right and bottom, in shares of the sides.
"""

import argparse
import csv
import math
from collections import Counter
from dataclasses import replace
from pathlib import Path
from statistics import fmean

import torch
from torch import Tensor

from conceptlight.models.adapter import AdaptedEncoder
from conceptlight.qpm.stored import StoredQPM
from conceptlight.serving.model_folder import read_model
from conceptlight_pipelines.qpm.settings import QPMSettings
from conceptlight_pipelines.runs.opened_run import OpenedRun
from datamodules.catalog import ImageFile, Sample, Split
from datamodules.loaders.encoded import EncodedImages

_NEAR = 0.15  # Of the side.
_OF_THE_HEAD = ("beak", "crown", "forehead", "eye")


def maps_of(run: Path, model: StoredQPM, split: Split) -> tuple[list[Sample], Tensor]:
    """Those images and their maps [N, K, rows, columns], from the feature cache."""
    settings, backbone = OpenedRun(run).config.settings, model.qpm.backbone
    assert isinstance(backbone, AdaptedEncoder)
    assert isinstance(settings, QPMSettings)
    blueprint, samples = backbone.encoder.blueprint, settings.data.catalog.of(split)
    images = settings.data.resized_by(blueprint.interpolation, blueprint.size)
    images.use(replace(images.catalog, samples=samples), images.split)
    (data := EncodedImages(images, backbone.encoder, settings.encode.folder(), torch.device("cpu"))).fill_cache()
    return samples, torch.cat([backbone.adapter(each, model.qpm.selected) for each, _ in data.evaluation_loader(split)])


def parts_at_peak(sample: Sample, heatmap: Tensor) -> set[str]:
    assert sample.annotation is not None
    row, column = divmod(int(heatmap.argmax()), heatmap.shape[1])
    peak = (column + 0.5) / heatmap.shape[1], (row + 0.5) / heatmap.shape[0]
    near = (part.name for part in sample.annotation.parts() if part.point and math.dist(part.point, peak) <= _NEAR)
    return {"head" if name in _OF_THE_HEAD else name for name in near}


def purity(model: StoredQPM, samples: list[Sample], maps: Tensor) -> float:
    """The mean over concepts of the share of their classes' images where the peak is near its commonest part."""
    shares = []
    for concept in model.concept_list():
        rows = [row for row, each in enumerate(samples) if each.label in concept.classes and each.annotation]
        counts = Counter(name for row in rows for name in parts_at_peak(samples[row], maps[row, concept.feature]))
        shares += [max(counts.values(), default=0) / len(rows)] if rows else []
    return fmean(shares)


def inside_boxes(model: StoredQPM, samples: list[Sample], maps: Tensor, table: Path) -> float:
    """The mean share of each map of an image's class that lies in its box. A patch on the edge counts in part."""
    with table.open() as file:
        boxes = {
            (table.parent / row.pop("path")).resolve(): [*map(float, row.values())] for row in csv.DictReader(file)
        }

    def covered(n: int, start: float, end: float) -> Tensor:
        return torch.arange(n + 1.0).clamp(start * n, end * n).diff()

    shares = []
    for sample, own in zip(samples, maps, strict=True):
        assert isinstance(sample.picture, ImageFile)
        left, top, right, bottom = boxes[sample.picture.path.resolve()]
        inside = covered(own.shape[1], top, bottom).outer(covered(own.shape[2], left, right))
        own = own[model.qpm.assignment[sample.label] & (own.sum(dim=(1, 2)) > 0)]
        shares += ((own * inside).sum(dim=(1, 2)) / own.sum(dim=(1, 2))).tolist()
    return fmean(shares)


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("runs", type=Path, nargs="+")
    parser.add_argument("--boxes", type=Path, help="measure the share inside these, in place of purity")
    parser.add_argument("--split", choices=["test", "train"], default="test", help="train is for choosing settings")
    arguments, found = parser.parse_args(), []
    print(f"| Run | {'Inside the box' if arguments.boxes else 'Purity'} |\n|---|---|")
    for run in arguments.runs:
        model = read_model(run / "model")
        assert isinstance(model, StoredQPM)
        seen = maps_of(run, model, arguments.split)
        found.append(inside_boxes(model, *seen, arguments.boxes) if arguments.boxes else purity(model, *seen))
        print(f"| {run.name} | {found[-1]:.3f} |", flush=True)
    print(f"| Mean | {fmean(found):.3f} |")


if __name__ == "__main__":
    main()
