"""From an image file to the pixels that a model sees."""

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
    try:
        with Image.open(path) as image:
            if box is None:
                return _to_rgb(ImageOps.exif_transpose(image))
            left, top, right, bottom = box
            return _to_rgb(image.crop((max(left, 0), max(top, 0), min(right, image.width), min(bottom, image.height))))
    except DECODING_ERRORS as error:
        raise InputError(f"Cannot read the image {path} ({error}). Replace or remove the file.") from error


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
    """The evaluation transform: the whole image, resized bilinearly. The backbone normalises it.

    `box_crops` records that some or all images were cropped to their object's box first.
    """

    height: int
    width: int
    box_crops: bool = False

    def __call__(self, image: Image.Image) -> torch.Tensor:
        """An RGB image as uint8 [3, height, width]."""
        resized = image.resize((self.width, self.height), Image.Resampling.BILINEAR)
        return torch.from_numpy(np.array(resized)).permute(2, 0, 1)
