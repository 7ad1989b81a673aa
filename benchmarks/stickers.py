"""How tight the spots are that planted tags make, and those that real images make. It reads training images alone.

python -m benchmarks.stickers ROOT... [--classes 10 100] [--seeds 0 1]

Each ROOT has train/<class>/. A row has a case for each seed, with the object's mask and without it.
"""

import argparse
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

from benchmarks.tags import Tags, first_classes
from conceptlight.encoders.base import ImageEncoder
from conceptlight.encoders.choice import ImageEncoderSettings, image_encoder
from conceptlight.io.images import Preprocessing, open_image
from conceptlight.parts.choosing import discovered_parts
from conceptlight.parts.finder import no_mask, object_mask
from conceptlight.parts.stickers import TIGHT, Spots
from datamodules.proportions import AUTO_SIDE

_IMAGES = 340


@cache
def encoder() -> ImageEncoder:
    return image_encoder(ImageEncoderSettings("facebook/dinov2-small"), (AUTO_SIDE, AUTO_SIDE))


def tightest(classes: dict[str, list[Path]], seeds: list[int]) -> Iterator[float]:
    labels = torch.tensor([label for label, files in enumerate(classes.values()) for _ in files])
    resize, grid = Preprocessing(AUTO_SIDE, AUTO_SIDE, interpolation="bicubic"), encoder().blueprint.grid
    tokens = encoder()(torch.stack([resize(open_image(file)) for files in classes.values() for file in files]))
    masks = {True: object_mask(tokens.patches, tokens.attention), False: no_mask(encoder().width)}
    for seed in seeds:
        for has_mask, mask in masks.items():
            finder = discovered_parts(tokens.patches, labels, mask, 8, grid, seed, refines=has_mask)
            yield Spots.of(tokens.patches, labels, finder, seed).tightness.max().item()


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("roots", type=Path, nargs="+")
    parser.add_argument("--classes", type=int, nargs="+", default=[10, 100], help="the first so many")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1])
    chosen = parser.parse_args()
    print(f"| | Classes | Tags | The tightest spot | Cases that reach {TIGHT} |\n{'|---' * 5}|")
    for root in chosen.roots:
        for n_classes in sorted({min(each, len([*(root / "train").iterdir()])) for each in chosen.classes}):
            plain = first_classes(root / "train", n_classes, _IMAGES // n_classes)
            with TemporaryDirectory() as folder:
                Tags(n_classes=min(4, n_classes // 2), side=0.18).plant({"train": plain}, Path(folder), seed=0)
                tagged = first_classes(Path(folder, "train"), n_classes, _IMAGES)
                for has_tags, images in {"no": plain, "yes": tagged}.items():
                    found = [*tightest(images, chosen.seeds)]
                    cells = " ".join(f"{each:.2f}" for each in found), sum(each >= TIGHT for each in found)
                    print(f"| `{root.name}` | {n_classes} | {has_tags} | {cells[0]} | {cells[1]} |", flush=True)


if __name__ == "__main__":
    main()
