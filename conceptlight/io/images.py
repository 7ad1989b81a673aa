"""From an image file to the pixels that a viewer shows, and from those to the pixels that a model sees."""

import hashlib
import io
import os
import struct
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from PIL import ExifTags, Image, ImageCms, TiffImagePlugin, UnidentifiedImageError

from conceptlight.errors import InputError
from conceptlight.io.pixel_ranges import NO_RANGES, WHOLE_RANGES, Extent, PixelRanges, extent_of, in_8_bits

Box = tuple[float, float, float, float]
"""Left, top, right and bottom, in pixels."""

FilePath = str | os.PathLike[str]

MAX_PIXELS = 250_000_000
"""The largest sensors have 200 million."""

if Image.MAX_IMAGE_PIXELS:  # Pillow refuses twice its limit, which by default is less than such a photograph.
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)

# Pillow then reads the header of a TIFF of float colours. It still cannot decode one, which `_deep_values` does.
TiffImagePlugin.OPEN_INFO.update(
    {(order, 2, (3,), 1, (32, 32, 32), ()): ("RGB", "RGB;32F") for order in (TiffImagePlugin.II, TiffImagePlugin.MM)}
)

DECODING_ERRORS = (OSError, SyntaxError, ValueError, EOFError, IndexError, struct.error, RuntimeError)
# Pillow knows these by name, but cannot decode them or would start another program to.
_NOT_DECODED = ("BUFR", "EPS", "GRIB", "HDF5", "MPEG", "WMF")
_WITH_A_SIGNATURE = ("JPEG", "PNG", "GIF", "BMP", "TIFF", "WEBP", "AVIF", "HEIF", "JPEG2000")
_WITH_PAGES = ("TIFF", "GIF", "PNG", "WEBP", "AVIF", "DCX", "FLI")
_MOST_EXTRAS = 20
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


def open_image(path: FilePath, box: Box | None = None, ranges: PixelRanges = NO_RANGES) -> Image.Image:
    """The file as an upright RGB image, or the part of it within `box`, which refers to the pixels as stored."""
    with _opened(path) as image:
        _refuse_half_copied(image, path)
        _refuse_pages(image, ranges)
        if box is None and ranges.least_side and image.format in ("JPEG", "MPO"):
            image.draft(None, (ranges.least_side, ranges.least_side))
        return _shown(image, box, ranges)


def glance_at(
    path: FilePath, box: Box | None, side: int, ranges: PixelRanges = NO_RANGES
) -> tuple[Image.Image, Extent | None]:
    """As `open_image`, with the values that a deep image uses. A JPEG is read whole, but shrunk toward `side`."""
    with _opened(path) as image:
        _refuse_half_copied(image, path)
        _refuse_pages(image, ranges)
        if box is None and image.format in ("JPEG", "MPO"):
            image.draft(None, (side, side))
        extent = deep_extent(image)
        return _shown(image, box, NO_RANGES), extent


def _shown(image: Image.Image, box: Box | None, ranges: PixelRanges) -> Image.Image:
    return upright_rgb(image, ranges) if box is None else _to_rgb(image, ranges).crop(_inside(image, box))


def deep_extent(image: Image.Image) -> Extent | None:
    """None if the image has 8 bits a channel, or says itself how many it uses."""
    if not _is_deep(image) or _bits(image) < 16:
        return None
    values = _deep_values(image)
    return extent_of(values if values.ndim == 2 else values[:, :, : 1 if values.shape[2] == 2 else 3])


def upright_rgb(image: Image.Image, ranges: PixelRanges = NO_RANGES) -> Image.Image:
    rgb, turn = _to_rgb(image, ranges), None
    with suppress(*DECODING_ERRORS, TypeError):  # Viewers pass over a damaged tag, where `exif_transpose` fails.
        turn = _UPRIGHT.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    rgb.info.clear()  # It would be turned and converted once more.
    return rgb if turn is None else rgb.transpose(turn)


def frame_of(path: FilePath, box: Box | None = None) -> Box:
    """The pixels of the file that `open_image` shows. This reads the header alone."""
    with _opened(path) as image:
        return _inside(image, box or (0, 0, image.width, image.height))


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


def _refuse_pages(image: Image.Image, ranges: PixelRanges) -> None:
    """A TIFF's thumbnail and the levels of its pyramid are no pages, nor is what cameras add to a JPEG or a HEIC."""
    if image.format not in _WITH_PAGES or ranges == WHOLE_RANGES or not getattr(image, "is_animated", False):
        return
    if isinstance(image, TiffImagePlugin.TiffImageFile):
        area, are_extras = image.width * image.height, True
        with suppress(*DECODING_ERRORS, TypeError):  # At the end of the pages, or at a damaged one.
            while are_extras and image.tell() < _MOST_EXTRAS:
                image.seek(image.tell() + 1)
                are_extras = image.width * image.height < area / 3
        image.seek(0)
        if are_extras:
            return
    raise ValueError("it has several pages or frames, and so is not one image")


def upright_size(path: FilePath) -> tuple[int, int]:
    """The width and the height that a viewer shows. A JPEG is not decoded whole for it."""
    (_, _, width, height), (shown, _) = frame_of(path), glance_at(path, None, 64, WHOLE_RANGES)
    long, short = int(max(width, height)), int(min(width, height))
    is_wide = shown.width > shown.height if shown.width != shown.height else width > height
    return (long, short) if is_wide else (short, long)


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
    with suppress(ImportError):  # An exported model needs it for such files alone.
        import pi_heif

        pi_heif.register_heif_opener(thumbnails=False, depth_images=False, aux_images=False)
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
        lacks_decoder = str(path).lower().endswith(_OF_PHONES) and "HEIF" not in _formats()
        return "HEIC needs the package pi-heif" if lacks_decoder else "not an image"
    return getattr(error, "strerror", None) or str(error).partition(" (")[0]


def _inside(image: Image.Image, box: Box) -> Box:
    left, top, right, bottom = box
    return max(left, 0), max(top, 0), min(right, image.width), min(bottom, image.height)


def _to_rgb(image: Image.Image, ranges: PixelRanges) -> Image.Image:
    """A new image in sRGB, laid on white where it is transparent."""
    profile, alpha = image.info.get("icc_profile"), None
    is_grey = image.mode[0] in "IFL" and image.mode != "LAB"
    # Of 16-bit colours Pillow keeps the upper byte, which is right if they use the whole range.
    if _is_deep(image) and (is_grey or _bits(image) > 16 or ranges.integers != WHOLE_RANGES.integers):
        image = _in_8_bits(image, ranges)
    if image.has_transparency_data:
        image = image.convert("RGBA")
        alpha = image.getchannel("A")
    mode = "L" if is_grey else "CMYK" if image.mode == "CMYK" else "RGB"
    if profile and (transform := _to_srgb(profile, mode)):
        image = transform.apply(image.convert(mode))
    rgb = image.convert("RGB")
    return rgb if alpha is None else Image.composite(rgb, Image.new("RGB", rgb.size, "white"), alpha)


def _bits(image: Image.Image) -> int:
    """Of a channel in the file. Pillow forgets those of a colour image once it has decoded it."""
    tiles = getattr(image, "tile", None)
    if image.format == "TIFF" and (tiles or image.mode[0] in "IF"):
        return getattr(image, "tag_v2", {}).get(ExifTags.Base.BitsPerSample, [1])[0]
    return 16 if image.mode[0] in "IF" or (image.format == "PNG" and tiles and ";16" in tiles[0][3]) else 8


def _is_deep(image: Image.Image) -> bool:
    return image.mode[0] in "IF" or (image.mode in ("RGB", "RGBA") and _bits(image) > 8)


def _deep_values(image: Image.Image) -> np.ndarray:
    """[H, W] or [H, W, channels], as stored."""
    if image.mode[0] in "IF":
        return np.asarray(image)
    import imagecodecs  # Here, so that an exported model needs it for such files alone.

    file = image.fp  # type: ignore[attr-defined]
    file.seek(0)
    values = (imagecodecs.png_decode if image.format == "PNG" else imagecodecs.tiff_decode)(file.read())
    is_planar = getattr(image, "tag_v2", {}).get(ExifTags.Base.PlanarConfiguration) == 2
    return np.moveaxis(values, 0, 2) if is_planar else values


def _in_8_bits(image: Image.Image, ranges: PixelRanges) -> Image.Image:
    """Pillow's own conversion clips deep pixels at 255 instead of scaling them."""
    values, bits = np.atleast_3d(_deep_values(image)), _bits(image)
    colours, alpha = np.split(values, [1 if values.shape[2] < 3 else 3], axis=2)
    is_inverted = getattr(image, "tag_v2", {}).get(ExifTags.Base.PhotometricInterpretation) == 0
    pixels = in_8_bits(colours, PixelRanges(integers=(0, 2**bits - 1)) if bits < 16 else ranges, is_inverted)
    if image.mode == "RGBA" and alpha.max():
        pixels = np.dstack([pixels, in_8_bits(alpha, NO_RANGES)])
    return Image.fromarray(pixels[:, :, 0] if pixels.shape[2] == 1 else pixels)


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


def resized(image: Image.Image, height: int, width: int, interpolation: str) -> np.ndarray:
    """An RGB image as uint8 [3, height, width]."""
    return np.array(image.resize((width, height), Image.Resampling[interpolation.upper()])).transpose(2, 0, 1)


@dataclass(frozen=True)
class Preprocessing:
    """The evaluation transform: the whole image, resized. The backbone or encoder normalises it.

    Attributes:
        box_crops: Some or all images were cropped to their object's box first.
        pixel_ranges: What files of more than 8 bits a channel are opened with.
    """

    height: int
    width: int
    box_crops: bool = False
    interpolation: str = "bilinear"
    pixel_ranges: PixelRanges = NO_RANGES

    def __call__(self, image: Image.Image) -> torch.Tensor:
        """An RGB image as uint8 [3, height, width]."""
        return torch.from_numpy(resized(image, self.height, self.width, self.interpolation))

    @classmethod
    def of(cls, stored: dict[str, Any]) -> Self:
        """From what `asdict` gave."""
        return replace(cls(**stored), pixel_ranges=PixelRanges.of(stored["pixel_ranges"]))


def pixel_key(image: torch.Tensor) -> bytes:
    """A digest of one resized uint8 image."""
    return hashlib.sha256(image.cpu().numpy().tobytes()).digest()


def marks_of(keys: Iterable[bytes]) -> np.ndarray:
    """int64: enough of each `pixel_key` to know the image again."""
    return np.frombuffer(b"".join(key[:8] for key in keys), "<i8")
