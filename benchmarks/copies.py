"""How well copies are recognised, and which of a dataset's own images are joined.

python -m benchmarks.copies ROOT... --out FOLDER

Copies are made of training images alone, and the constants of `conceptlight.copies` were chosen by this table. A ROOT
that holds CUB_200_2011 is read as that. For each, FOLDER gets a sheet of the pairs that were joined, and one of what
the best linear map recovers of a few images from their prints.
"""

import argparse
import io
import logging
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageEnhance, ImageOps

from conceptlight.arrays import Array
from conceptlight.copies import prints
from conceptlight.copies.search import Originals
from datamodules import CUBDataModule, ImageDataModule, ImageFolderDataModule

_TRIALS = 200
_SIDE, _PAIRS_A_ROW = 130, 6
_RNG = np.random.default_rng(0)


def cropped(image: Image.Image, margins: Array) -> Image.Image:
    left, top, right, bottom = margins * np.tile(image.size, 2)
    return image.crop((left, top, image.width - right, image.height - bottom))


def as_jpeg(image: Image.Image, quality: int) -> Image.Image:
    image.save(file := io.BytesIO(), "jpeg", quality=quality)
    return Image.open(file).convert("RGB")


def everything(image: Image.Image) -> Image.Image:
    brighter = ImageEnhance.Brightness(cropped(image, _RNG.uniform(0, 0.08, 4))).enhance(1.2)
    return ImageOps.mirror(brighter).resize((150, 150))


CHANGES: dict[str, Callable[[Image.Image], Image.Image]] = {
    "Half the size": lambda image: image.resize((image.width // 2, image.height // 2)),
    "JPEG quality 20": lambda image: as_jpeg(image, 20),
    "30% brighter": lambda image: ImageEnhance.Brightness(image).enhance(1.3),
    "Mirrored": ImageOps.mirror,
    "Up to 10% off each side": lambda image: cropped(image, _RNG.uniform(0, 0.1, 4)),
    "10% off every side": lambda image: cropped(image, np.full(4, 0.1)),
    "Cropped, brighter, mirrored and smaller": everything,
}


def found_shares(images: Sequence[Image.Image], sketches: Array) -> dict[str, str]:
    """By the outlines that a listing has, and by the prints alone that a stored model has."""
    searches, shares = [Originals(sketches["print"], sketches["outline"]), Originals(sketches["print"])], {}
    for name, change in CHANGES.items():
        rows = _RNG.choice(len(images), min(_TRIALS, len(images)), replace=False)
        copies = np.stack([prints.thumbnail(as_jpeg(change(images[row]), 80)) for row in rows])
        hits = (
            [row in [each.original for each in own] for row, own in zip(rows, search.of(copies), strict=True)]
            for search in searches
        )
        shares[name] = " / ".join(f"{np.mean(each):.1%}" for each in hits)
    return shares


def sheet(pairs: Sequence[tuple[Image.Image, Image.Image]], path: Path) -> None:
    page = Image.new("RGB", (_PAIRS_A_ROW * (2 * _SIDE + 12), (len(pairs) // _PAIRS_A_ROW + 1) * (_SIDE + 6)), "white")
    for number, pair in enumerate(pairs):
        row, column = divmod(number, _PAIRS_A_ROW)
        for place, image in enumerate(pair):
            page.paste(image.resize((_SIDE, _SIDE)), (column * (2 * _SIDE + 12) + place * _SIDE, row * (_SIDE + 6)))
    page.save(path)


def recovered(thumbnails: Array, sketches: Array, count: int = 12) -> list[tuple[Image.Image, Image.Image]]:
    """The first images, each beside what a ridge regression on the others makes of its print."""
    bits = np.unpackbits(np.hstack([sketches["print"]["outline"], sketches["print"]["detail"]]), axis=1) - 0.5
    grey, known = thumbnails.mean(axis=3).reshape(len(bits), -1) - 128, bits[count:]
    guesses = bits[:count] @ np.linalg.solve(known.T @ known + 200 * np.eye(bits.shape[1]), known.T @ grey[count:])
    pictures = (Image.fromarray(each.reshape(prints.SIDE, -1).clip(-128, 127) + 128).convert("L") for each in guesses)
    return list(zip(map(Image.fromarray, thumbnails[:count]), map(ImageOps.autocontrast, pictures), strict=True))


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("roots", type=Path, nargs="+")
    parser.add_argument("--out", type=Path, required=True)
    arguments = parser.parse_args()
    arguments.out.mkdir(parents=True, exist_ok=True)
    logging.disable(logging.WARNING)
    for root in arguments.roots:
        is_cub = (root / "CUB_200_2011").is_dir()
        data: ImageDataModule = CUBDataModule(root=root) if is_cub else ImageFolderDataModule(root=root)
        copies, training = data.catalog.copies, data.catalog.of("train")
        print(f"{root.name}: {len(copies)} of {len(data.listing.catalog.samples):,} images are joined to another")
        pairs = [(each.sample.picture.open(), each.original.picture.open()) for each in copies]
        sheet(pairs, arguments.out / f"{root.name}-joined.png")
        images = [training[row].picture.open() for row in _RNG.permutation(len(training))]
        sketches = prints.sketches(thumbnails := np.stack([prints.thumbnail(each) for each in images]))
        sheet(recovered(thumbnails, sketches), arguments.out / f"{root.name}-recovered.png")
        for name, shares in found_shares(images, sketches).items():
            print(f"  {name}: {shares}", flush=True)


if __name__ == "__main__":
    main()
