"""Images in every mode, depth and orientation, each with the pixels that a viewer shows."""

import numpy as np
from PIL import Image, ImageOps


def picture(seed, channels=3):
    return np.random.default_rng(seed).integers(256, size=(6, 10, channels), dtype=np.uint8)


def odd_images():
    """Each as its file's name, the image to save, how to save it, and the pixels that a viewer shows."""
    for tag in range(2, 9):
        exif, stored = Image.Exif(), Image.fromarray(picture(tag))
        exif[0x0112] = tag
        stored.info["exif"] = exif.tobytes()
        shown = np.asarray(ImageOps.exif_transpose(stored))
        yield ["turned.png", "turned.tiff", "turned.webp"][tag % 3], stored, {"exif": exif, "lossless": True}, shown
    grey, rgb, rgba = picture(10, 1), picture(11), picture(12, 4)
    yield "grey.PNG", Image.fromarray(grey[:, :, 0]), {}, grey.repeat(3, axis=2)
    yield "deep.png", Image.fromarray(257 * grey[:, :, 0].astype(np.uint16)), {}, grey.repeat(3, axis=2)
    yield "deep.tif", Image.fromarray((257 * grey[:, :, 0].astype(np.uint16)).astype(">u2")), {}, grey.repeat(3, axis=2)
    inverted = Image.fromarray(257 * (255 - grey[:, :, 0].astype(np.uint16)))
    yield "film.tif", inverted, {"tiffinfo": {262: 0}}, grey.repeat(3, axis=2)
    yield "bits.pbm", Image.fromarray(grey[:, :, 0] > 127), {}, np.uint8(255) * (grey > 127).repeat(3, axis=2)
    palette = Image.fromarray(rgb).quantize(16)
    colours = np.array(palette.getpalette(), np.uint8).reshape(-1, 3)[np.asarray(palette)]
    yield "palette.gif", palette, {}, colours
    yield "clear.png", palette, {"transparency": 3}, np.where(np.asarray(palette)[:, :, None] == 3, 255, colours)
    yield "alpha.png", Image.fromarray(rgba), {}, np.rint(255 - rgba[:, :, 3:] / 255 * (255 - rgba[:, :, :3]))
    yield "ink.tif", Image.frombytes("CMYK", (10, 6), np.dstack([255 - rgb, 0 * grey]).tobytes()), {}, rgb
    yield "bad-exif.png", Image.fromarray(rgb), {"exif": b"Exif\0\0MM\0*\xff\xff"}, rgb
    yield "bad-profile.png", Image.fromarray(rgb), {"icc_profile": b"nonsense"}, rgb
    for name in ("wrong.JPEG", "no-extension", "download.dat"):
        yield name, Image.fromarray(rgb), {"format": "PNG"}, rgb
    for name in ("plain.bmp", "plain.tga", "plain.ppm", "画像 é.png"):
        yield name, Image.fromarray(rgb), {}, rgb
