"""Does a class's logit fall most when the part with the largest share of it is turned grey?

python -m benchmarks.faithfulness PARTS_RUN [OTHER_RUN ...] [--images 60]

The first run's parts are the regions for every run, so all must be of one dataset. A region's share is the sum of the
predicted class's maps inside it, each on the scale on which it enters the logit.
"""

import argparse
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from scipy.stats import spearmanr
from torch import Tensor
from torch.nn.functional import interpolate

from conceptlight.models.adapter import AdaptedEncoder
from conceptlight.qpm.stored import StoredQPM
from conceptlight.serving.model_folder import read_model
from conceptlight_pipelines.runs.opened_run import OpenedRun

_GREY = 120


def regions_of(model: StoredQPM, image: Image.Image) -> Tensor:
    """bool [parts in view, rows, columns]"""
    backbone = model.qpm.backbone
    assert isinstance(backbone, AdaptedEncoder)
    regions = model.qpm.gates(backbone.encoder(model.preprocessing(image)[None]))[0] > 0.5
    return regions[regions.flatten(1).any(dim=1)]


def shares_and_falls(model: StoredQPM, image: Image.Image, regions: Tensor) -> tuple[Tensor, Tensor]:
    qpm, pixels = model.qpm, model.preprocessing(image)[None]
    masks = interpolate(regions[:, None].float(), pixels.shape[2:])
    output = qpm(torch.cat([pixels, torch.where(masks.bool(), _GREY, pixels)]))
    label = output.logits[0].argmax()
    evidence = torch.einsum("k,khw->hw", qpm.class_weights[label] / qpm.feature_std, output.maps[0])
    shares = (masks * interpolate(evidence[None, None], pixels.shape[2:])).mean(dim=(1, 2, 3))
    return shares, output.logits[0, label] - output.logits[1:, label]


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("runs", type=Path, nargs="+")
    parser.add_argument("--images", type=int, default=60)
    arguments = parser.parse_args()
    models = [model for run in arguments.runs if isinstance(model := read_model(run / "model"), StoredQPM)]
    samples = OpenedRun(arguments.runs[0]).config.settings.data.catalog.of("test")
    images = [
        samples[row].picture.open() for row in np.unique(np.linspace(0, len(samples) - 1, arguments.images, dtype=int))
    ]
    cases = [(image, regions) for image in images if len(regions := regions_of(models[0], image)) > 2]
    print(
        f"| Run | Rank correlation within an image, over {len(cases)} | The largest share falls most |\n|---|---|---|"
    )
    for run, model in zip(arguments.runs, models, strict=True):
        pairs = [shares_and_falls(model, *case) for case in cases]
        correlations = np.nan_to_num([spearmanr(*pair).statistic for pair in pairs])
        error = correlations.std(ddof=1) / len(pairs) ** 0.5
        is_first = np.mean([shares.argmax() == falls.argmax() for shares, falls in pairs])
        print(f"| {run.name} | {correlations.mean():.2f} ±{error:.2f} | {is_first:.0%} |", flush=True)


if __name__ == "__main__":
    main()
