"""Do a QPM's maps explain? Their spread at one size, and what the logit loses with the patches that they rank highest.

python -m benchmarks.explanations RUN... [--images 200] [--side 8] [--picture FILE]
"""

import argparse
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn.functional import interpolate

from conceptlight.models.linear import Output
from conceptlight.qpm.interpretability import spatial_diversity
from conceptlight.qpm.model import QPM
from conceptlight.qpm.stored import StoredQPM
from conceptlight.report.crops import heated
from conceptlight.serving.model_folder import read_model
from conceptlight_pipelines.runs.opened_run import OpenedRun

_SHARES = (0.1, 0.25, 0.5)
_GREY = 120
_SHOWN, _TILE = 20, 112


class Looked(NamedTuple):
    qpm: QPM
    images: Tensor
    output: Output

    @property
    def weights(self) -> Tensor:
        """[N, K], of the predicted class."""
        return self.qpm.class_weights[self.output.logits.argmax(dim=1)]


def answers(qpm: QPM, images: Tensor) -> Output:
    return Output(*(torch.cat(each) for each in zip(*map(qpm, images.split(32)), strict=True)))


def look(run: Path, n_images: int) -> Looked:
    """At test images from all over the list, which are the same for runs of one dataset and seed."""
    model, data = read_model(run / "model"), OpenedRun(run).config.settings.data
    assert isinstance(model, StoredQPM)
    samples = data.catalog.of("test")
    rows = np.unique(np.linspace(0, len(samples) - 1, n_images).astype(int))
    images = torch.stack([model.preprocessing(samples[row].picture.open()) for row in rows])
    return Looked(model.qpm, images, answers(model.qpm, images))


def without_patches(images: Tensor, scores: Tensor, share: float) -> Tensor:
    """The images, grey in that share of the cells of `scores` [N, rows, columns] where those are highest."""
    ranks = scores.flatten(1).argsort(dim=1, descending=True).argsort(dim=1)
    is_gone = (ranks < round(share * ranks.shape[1])).view_as(scores)
    return images.masked_fill(interpolate(is_gone[:, None].float(), images.shape[2:]).bool(), _GREY)


def logit_left(looked: Looked, scores: Tensor, share: float) -> float:
    """Of the predicted class's mean logit. An average image has 0."""
    top = looked.output.logits.max(dim=1, keepdim=True)
    logits = answers(looked.qpm, without_patches(looked.images, scores, share)).logits
    return (logits.gather(1, top.indices).mean() / top.values.mean()).item()


def row_of(looked: Looked, side: int) -> list[str]:
    maps = looked.output.maps
    spreads = (spatial_diversity(each, looked.weights).mean() for each in (maps, interpolate(maps, side, mode="area")))
    evidence = torch.einsum("nk,nkhw->nhw", looked.weights / looked.qpm.feature_std, maps)
    chance = torch.rand(evidence.shape, generator=torch.Generator().manual_seed(0))
    left = [" / ".join(f"{logit_left(looked, each, share):.0%}" for each in (evidence, chance)) for share in _SHARES]
    return [f"{maps.shape[2]} x {maps.shape[3]}", *(f"{each:.3f}" for each in spreads), *left]


def side_by_side(models: list[Looked]) -> Image.Image:
    """A row for each image, and in it each model's image and its predicted class's maps."""
    rows = []
    for row in np.linspace(0, len(models[0].images) - 1, _SHOWN).astype(int):
        tiles = []
        for looked in models:
            image = Image.fromarray(looked.images[row].permute(1, 2, 0).numpy()).resize((_TILE, _TILE))
            maps = looked.output.maps[row, looked.weights[row] > 0].numpy()
            tiles += [image, *(heated(image, each, 1) for each in maps)]
        rows.append(np.hstack([np.asarray(tile.resize((_TILE, _TILE))) for tile in tiles]))
    return Image.fromarray(np.vstack(rows))


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("runs", type=Path, nargs="+")
    parser.add_argument("--images", type=int, default=200)
    parser.add_argument("--side", type=int, default=8, help="of the maps, after averaging them down")
    parser.add_argument("--picture", type=Path, help="for runs of one seed: 20 explanations of each, side by side")
    arguments = parser.parse_args()
    models = [look(run, arguments.images) for run in arguments.runs]
    if arguments.picture:
        side_by_side(models).save(arguments.picture)
    header = ["Run", "Maps", "SID@5", f"SID@5 at {arguments.side} x {arguments.side}"]
    header += [f"Logit left without {share:.0%}: highest / random" for share in _SHARES]
    print(f"| {' | '.join(header)} |\n|{'---|' * len(header)}")
    for run, looked in zip(arguments.runs, models, strict=True):
        print(f"| {' | '.join([run.name, *row_of(looked, arguments.side)])} |", flush=True)


if __name__ == "__main__":
    main()
