"""What `predict` and `explain` take as images."""

from collections.abc import Iterable, Iterator
from os import PathLike
from pathlib import Path
from typing import TypeAlias

import numpy as np
from PIL import Image
from torch import Tensor

from conceptlight.arrays import Array, to_numpy
from conceptlight.errors import InputError, first_line
from conceptlight.io.images import DECODING_ERRORS, open_image, upright_rgb
from conceptlight.io.pixel_ranges import WHOLE_RANGES, PixelRanges, in_8_bits

Source: TypeAlias = str | PathLike[str] | Image.Image | Array | Tensor

_CHANNELS = (1, 3, 4)


def each_of(images: Source | Iterable[Source]) -> Iterator[Source]:
    """An array of four dimensions is a batch, and any other is one image."""
    if isinstance(images, np.ndarray | Tensor):
        return iter(images if images.ndim == 4 else [images])
    if isinstance(images, str | bytes | PathLike | Image.Image) or not isinstance(images, Iterable):
        return iter([images])
    return iter(images)


def opened(image: Source, ranges: PixelRanges) -> Image.Image:
    """Upright and in RGB."""
    if isinstance(image, str | PathLike):
        if (path := Path(image).expanduser()).is_dir():
            raise InputError(f"{path} is a folder. Pass its images, as in sorted(Path(folder).rglob('*.jpg')).")
        return open_image(path, ranges=ranges)
    if isinstance(image, np.ndarray | Tensor):
        image = _from_array(to_numpy(image), ranges, prefers_channels_first=isinstance(image, Tensor))
    if not isinstance(image, Image.Image):
        raise InputError(f"images must be paths, PIL images, arrays or tensors, not {type(image).__name__}.")
    try:
        return upright_rgb(image, ranges)
    except DECODING_ERRORS as error:
        raise InputError(f"Cannot read a PIL image ({first_line(error)}). Replace it or leave it out.") from error


def _from_array(pixels: Array, ranges: PixelRanges, prefers_channels_first: bool) -> Image.Image:
    shape = list(pixels.shape)
    if pixels.ndim == 3 and shape[0] in _CHANNELS and (prefers_channels_first or shape[2] not in _CHANNELS):
        pixels = pixels.transpose(1, 2, 0)
    if not pixels.size or not (pixels.ndim == 2 or (pixels.ndim == 3 and pixels.shape[2] in _CHANNELS)):
        raise InputError(f"An image must be [H, W], [H, W, C] or [C, H, W] with 1, 3 or 4 channels, not {shape}.")
    if _is_deep(pixels, ranges):
        try:
            pixels = in_8_bits(pixels, ranges)
        except ValueError as error:
            raise InputError(f"Cannot use an array ({error}). Give it the scale of the training images.") from error
    white = 1 if pixels.dtype.kind == "f" else 255
    if pixels.dtype.kind not in "fiu" or not 0 <= pixels.min() <= pixels.max() <= white:
        raise InputError(
            "Pixels must be integers from 0 to 255 or floats from 0 to 1. Do not normalise them: the model does."
        )
    pixels = np.rint(255 * pixels.astype(np.float32)) if white == 1 else pixels
    return Image.fromarray((pixels[:, :, 0] if pixels.shape[2:] == (1,) else pixels).astype(np.uint8))


def _is_deep(pixels: Array, ranges: PixelRanges) -> bool:
    """Whether the array is like the files of a model that was trained on more than 8 bits a channel."""
    is_float = pixels.dtype.kind == "f"
    if pixels.dtype.kind not in "fiu" or (own := ranges.of_kind(is_float)) is None:
        return False
    if own in (WHOLE_RANGES.integers, WHOLE_RANGES.floats):
        return pixels.max() > 255 and not is_float
    is_plain = 0 <= pixels.min() <= pixels.max() <= (1 if is_float else 255)
    return not is_plain or (own[1] < 255 if is_float else pixels.dtype.itemsize == 2)
