"""Hold our splitting against the figures of MonoQPM's authors:  python -m benchmarks.authors_checkpoint FILE CUB

FILE is qpm_50_5_FinetunedModel.pth of their CUB checkpoint with the seed 504405, and CUB is the dataset's folder. The
images are prepared and divided as their code does it. A GPU is used if there is one.
"""

import sys
from argparse import ArgumentParser
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import torch
from torch import Tensor, nn

from conceptlight import InputError, inference
from conceptlight.conformal.measures import Measures
from conceptlight.io.images import Preprocessing
from conceptlight.io.text_table import text_table
from conceptlight.runs.study import HeldOut
from datamodules import CUBDataModule
from datamodules.catalog import Sample
from datamodules.loaders.loading import EvaluationImages
from splitters import read_authors_qpm, split_qpm

_MEAN, _STD = torch.tensor([[0.4853, 0.4964, 0.4295], [0.2300, 0.2258, 0.2625]])[:, :, None, None]
_CALIBRATING = 10
_PUBLISHED = {  # In the README of github.com/ThomasNorr/MonoQPM.
    "qpm/accuracy": "0.8547",
    "qpm/thr_fuzziness": "1.003",
    "monoqpm/thr_fuzziness": "0.895",
    "qpm/aps_fuzziness": "2.514",
    "monoqpm/aps_fuzziness": "1.858",
    "monoqpm/concepts_per_feature": "2.56",
    "qpm/gt_concept_similarity": "0.650",
    "monoqpm/gt_concept_similarity": "0.700",
}


@dataclass(frozen=True)
class _Pixels:
    """Batches as the authors' backbone takes them."""

    data: CUBDataModule
    samples: Sequence[Sample]
    device: torch.device

    def __iter__(self) -> Iterator[tuple[Tensor, Tensor]]:
        images = EvaluationImages(self.samples, Preprocessing(*self.data.height_and_width))
        for pixels, labels in self.data.loader(images, self.device, self.data.images_at_once(self.device)):
            yield (pixels / 255 - _MEAN) / _STD, labels


def figures(file: Path, root: Path, image_size: int = 224) -> tuple[dict[str, float], dict[str, float]]:
    """Those of `split_qpm`, and those that its concepts give under the authors' rules of evaluation."""
    data, device = CUBDataModule(root=root, image_size=image_size), _device()
    backbone, assignment = read_authors_qpm(file)
    catalog = data.listing.catalog
    held_out = [sample for sample in catalog.samples if sample.split != "train"]
    if len(catalog.class_names) != len(assignment) or (block := len(held_out) // len(assignment)) <= _CALIBRATING:
        raise InputError(f"{root} is not the whole dataset of the {len(assignment)} classes that {file} knows.")
    # They cut the list into equal blocks, which are about the classes, and calibrate on the first images of each.
    calibration, test = (
        _Pixels(data, [each for row, each in enumerate(held_out) if (row % block < _CALIBRATING) == is_first], device)
        for is_first in (True, False)
    )
    result = split_qpm(
        backbone.to(device),
        assignment,
        train=_Pixels(data, catalog.of("train"), device),
        calibration=calibration,
        test=test,
        class_similarity=catalog.class_similarity(),
        progress=True,
    )

    features = HeldOut(*_features(backbone, calibration), *_features(backbone, test))
    every, labels = torch.cat(features[::2]), torch.cat(features[1::2])
    concepts = replace(result.splits["monoqpm"], inactive_value=every.amin(dim=0).numpy())
    theirs = {f"monoqpm/{key}": value for key, value in Measures().metrics(features.through(concepts.logits)).items()}
    accuracy = (concepts.logits(every).argmax(dim=1) == labels).double().mean().item()
    return result.metrics, result.metrics | theirs | {"qpm/accuracy": accuracy}


def _device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu")


def _features(backbone: nn.Module, batches: _Pixels) -> list[Tensor]:
    """With the labels."""
    with inference.evaluating(backbone):
        on_device = inference.on_device_of(backbone, batches, "held-out images")
        return inference.joined(
            [inference.copied(backbone(each).mean(dim=(2, 3)), labels) for each, labels in on_device]
        )


def main() -> None:
    parser = ArgumentParser("python -m benchmarks.authors_checkpoint", description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("cub", type=Path)
    parser.add_argument("--image_size", type=int, default=224)
    chosen = parser.parse_args()
    try:
        columns = figures(chosen.file, chosen.cub, chosen.image_size)
    except InputError as error:
        sys.exit(f"error: {error}")
    rows = [
        [key, published, *(f"{each[key]:.4f}" if key in each else "" for each in reversed(columns))]
        for key, published in _PUBLISHED.items()
    ]
    print(text_table([["", "Published", "By their rules", "By split_qpm's"], *rows], gap=3))


if __name__ == "__main__":
    main()
