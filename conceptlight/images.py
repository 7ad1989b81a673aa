"""From an image file to the pixels that a viewer shows, and from those to the pixels that a model sees."""

import hashlib
import io
import os
import struct
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache, lru_cache
from pathlib import Path

import numpy as np
import torch
from PIL import ExifTags, Image, ImageCms, UnidentifiedImageError

from conceptlight.errors import InputError

Box = tuple[float, float, float, float]
"""Left, top, right and bottom, in pixels."""

FilePath = str | os.PathLike[str]

MAX_PIXELS = 250_000_000
"""The largest sensors have 200 million."""

if Image.MAX_IMAGE_PIXELS:  # Pillow refuses twice its limit, which by default is less than such a photograph.
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)

DECODING_ERRORS = (OSError, SyntaxError, ValueError, EOFError, IndexError, struct.error, RuntimeError)
# Pillow knows these by name, but cannot decode them or would start another program to.
_NOT_DECODED = ("BUFR", "EPS", "GRIB", "HDF5", "MPEG", "WMF")
_WITH_A_SIGNATURE = ("JPEG", "PNG", "GIF", "BMP", "TIFF", "WEBP", "AVIF", "JPEG2000")
_OF_PHONES = (".heic", ".heif")
# These begin like a TIFF, of which Pillow would read the thumbnail. The JPEG of the same shot often lies beside them.
_RAW = (".3fr", ".arw", ".cr2", ".dng", ".erf", ".iiq", ".nef", ".nrw", ".orf", ".pef", ".rw2", ".sr2", ".srw")
_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


class UnreadableImageError(InputError):
    """`reason` is a few words."""

    reason = ""


def open_image(path: FilePath, box: Box | None = None) -> Image.Image:
    """The file as an upright RGB image, or the part of it within `box`, which refers to the pixels as stored."""
    with _opened(path) as image:
        _refuse_half_copied(image, path)
        return upright_rgb(image) if box is None else _to_rgb(image).crop(_inside(image, box))


def upright_rgb(image: Image.Image) -> Image.Image:
    rgb, turn = _to_rgb(image), None
    with suppress(*DECODING_ERRORS, TypeError):  # Viewers pass over a damaged tag, where `exif_transpose` fails.
        turn = _UPRIGHT.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    rgb.info.clear()  # It would be turned and converted once more.
    return rgb if turn is None else rgb.transpose(turn)


def frame_of(path: FilePath, box: Box | None = None) -> Box:
    """The pixels of the file that `open_image` shows. This reads the header alone."""
    with _opened(path) as image:
        return _inside(image, box or (0, 0, image.width, image.height))


def check_decodes(path: FilePath) -> None:
    """Raises what `open_image` would. A JPEG is still read to its end, at a fraction of the cost."""
    with _opened(path) as image:
        image.draft(None, (1, 1))
        image.load()
        if image.mode not in ("RGB", "RGBA", "L", "P"):
            _to_rgb(image)
        _refuse_half_copied(image, path)


def _refuse_half_copied(image: Image.Image, path: FilePath) -> None:
    """The JPEG decoder takes zeros for data, and misses no end marker after the last scan's start."""
    if image.format not in ("JPEG", "MPO"):
        return
    with Path(path).open("rb") as file:
        file.seek(-16, os.SEEK_END)
        if file.read() != bytes(16):
            return
    jpeg = Path(path).read_bytes()
    if jpeg.rfind(b"\xff\xd9") < jpeg.rfind(b"\xff\xda"):
        raise ValueError("image file is truncated and filled with zeros")


def has_image_name(name: str) -> bool:
    return name[name.rfind(".") :].lower() in _extensions()


def starts_like_an_image(path: FilePath) -> bool:
    if os.fspath(path).lower().endswith(_RAW):
        return False
    try:
        Image.open(path, formats=[kind for kind in _WITH_A_SIGNATURE if kind in _formats()]).close()
    except Image.DecompressionBombError:
        return True
    except DECODING_ERRORS:
        return False
    return True


@cache
def _formats() -> tuple[str, ...]:
    Image.init()
    return tuple(kind for kind in Image.ID if kind not in _NOT_DECODED)


@cache
def _extensions() -> frozenset[str]:
    readable = (*_formats(), "MPO")
    return frozenset([*(name for name, kind in Image.registered_extensions().items() if kind in readable), *_OF_PHONES])


@contextmanager
def _opened(path: FilePath) -> Iterator[Image.Image]:
    try:
        with Image.open(path, formats=_formats()) as image:
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            yield image
    except (*DECODING_ERRORS, Image.DecompressionBombError) as cause:
        reason = _in_few_words(cause, path)
        error = UnreadableImageError(f"Cannot read the image {path} ({reason}). Replace or remove the file.")
        error.reason = reason
        raise error from cause


def _in_few_words(error: Exception, path: FilePath) -> str:
    if isinstance(error, Image.DecompressionBombError):
        return f"it is over the limit of {MAX_PIXELS:,} pixels"
    if isinstance(error, UnidentifiedImageError):
        return "HEIC must be converted to JPEG" if str(path).lower().endswith(_OF_PHONES) else "not an image"
    return getattr(error, "strerror", None) or str(error).partition(" (")[0]


def _inside(image: Image.Image, box: Box) -> Box:
    left, top, right, bottom = box
    return max(left, 0), max(top, 0), min(right, image.width), min(bottom, image.height)


def _to_rgb(image: Image.Image) -> Image.Image:
    """A new image in sRGB, laid on white where it is transparent."""
    profile, alpha = image.info.get("icc_profile"), None
    is_grey = image.mode[0] in "IFL" and image.mode != "LAB"
    if image.mode[0] in "IF":
        image = _in_8_bits(image)
    if image.has_transparency_data:
        image = image.convert("RGBA")
        alpha = image.getchannel("A")
    mode = "L" if is_grey else "CMYK" if image.mode == "CMYK" else "RGB"
    if profile and (transform := _to_srgb(profile, mode)):
        image = transform.apply(image.convert(mode))
    rgb = image.convert("RGB")
    return rgb if alpha is None else Image.composite(rgb, Image.new("RGB", rgb.size, "white"), alpha)


def _in_8_bits(image: Image.Image) -> Image.Image:
    """Pillow's own conversion clips deep pixels at 255 instead of scaling them."""
    tags = getattr(image, "tag_v2", {})
    bits = tags.get(ExifTags.Base.BitsPerSample, [16])[0]
    shares = np.asarray(image) / np.float32(1 if image.mode == "F" else 2**bits - 1)
    if (image.mode != "F" and bits > 16) or not 0 <= shares.min() <= shares.max() <= 1:
        raise ValueError("its pixels are neither unsigned integers of up to 16 bits nor floats from 0 to 1")
    white_is_zero = tags.get(ExifTags.Base.PhotometricInterpretation) == 0
    return Image.fromarray(np.rint(255 * (1 - shares if white_is_zero else shares)).astype(np.uint8))


@lru_cache(maxsize=32)
def _to_srgb(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """None for a profile that changes nothing, or that is damaged or of other channels, which viewers ignore too."""
    try:
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        if "sRGB" in ImageCms.getProfileDescription(source):
            return None
        return ImageCms.buildTransform(
            source, ImageCms.createProfile("sRGB"), mode, "RGB", flags=ImageCms.Flags.NOCACHE
        )
    except (OSError, ImageCms.PyCMSError):
        return None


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


def marks_of(keys: Iterable[bytes]) -> np.ndarray:
    """int64: enough of each `pixel_key` to know the image again."""
    return np.frombuffer(b"".join(key[:8] for key in keys), "<i8")
