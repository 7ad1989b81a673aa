"""From an image file to the pixels that a model sees."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageOps

from conceptlight.errors import InputError

Box = tuple[float, float, float, float]
"""Left, top, right and bottom, in pixels."""

DECODING_ERRORS = (OSError, SyntaxError, ValueError, Image.DecompressionBombError)


def open_image(path: Path, box: Box | None = None) -> Image.Image:
    """The file as an upright RGB image, or the part of it within `box`, which refers to the pixels as stored."""
    with _opened(path) as image:
        return upright_rgb(image) if box is None else _to_rgb(image.crop(_inside(image, box)))


def upright_rgb(image: Image.Image) -> Image.Image:
    return _to_rgb(ImageOps.exif_transpose(image))


def frame_of(path: Path, box: Box | None = None) -> Box:
    """The pixels of the file that `open_image` shows. This reads the header alone."""
    with _opened(path) as image:
        return _inside(image, box or (0, 0, image.width, image.height))


@contextmanager
def _opened(path: Path) -> Iterator[Image.Image]:
    try:
        with Image.open(path) as image:
            yield image
    except DECODING_ERRORS as error:
        raise InputError(f"Cannot read the image {path} ({error}). Replace or remove the file.") from error


def _inside(image: Image.Image, box: Box) -> Box:
    left, top, right, bottom = box
    return max(left, 0), max(top, 0), min(right, image.width), min(bottom, image.height)


def has_deep_pixels(image: Image.Image) -> bool:
    return image.mode[0] in "IF"


def _to_rgb(image: Image.Image) -> Image.Image:
    if has_deep_pixels(image):  # Pillow's own conversion clips them at 255 instead of scaling.
        shares = np.asarray(image) / (1 if image.mode == "F" else 65535)
        if not 0 <= shares.min() <= shares.max() <= 1:
            raise ValueError("its pixels are neither 16-bit integers nor floats from 0 to 1")
        image = Image.fromarray(np.rint(255 * shares).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


@dataclass(frozen=True)
class Preprocessing:
    """The evaluation transform: the whole image, resized. The backbone or encoder normalises it.

    `box_crops` records that some or all images were cropped to their object's box first.
    """

    height: int
    width: int
    box_crops: bool = False
    interpolation: str = "bilinear"

    def __call__(self, image: Image.Image) -> torch.Tensor:
        """An RGB image as uint8 [3, height, width]."""
        resized = image.resize((self.width, self.height), Image.Resampling[self.interpolation.upper()])
        return torch.from_numpy(np.array(resized)).permute(2, 0, 1)


def pixel_key(image: torch.Tensor) -> bytes:
    """A digest of one resized uint8 image."""
    return hashlib.sha256(image.cpu().numpy().tobytes()).digest()
