"""Images with detail at every scale, as photos have, and the ways in which people copy them."""

import io

import numpy as np
from PIL import Image, ImageEnhance, ImageOps


def photo(*seed, side=96):
    """The first number of the seed is its class, which decides its colour."""
    rng = np.random.default_rng(seed)
    layers = (Image.fromarray(rng.normal(0, 22, (n, n)).astype(np.float32)) for n in (3, 6, 12, 24))
    grey = sum(np.asarray(layer.resize((side, side), Image.Resampling.BICUBIC)) for layer in layers)
    colour = np.random.default_rng(seed[0]).integers(70, 160, 3)
    return Image.fromarray((grey[:, :, None] + colour).clip(0, 255).astype(np.uint8))


def cropped(image, left, top, right, bottom):
    width, height = image.size
    return image.crop(
        [round(each) for each in (left * width, top * height, (1 - right) * width, (1 - bottom) * height)]
    )


def recompressed(image, quality):
    image.save(file := io.BytesIO(), "jpeg", quality=quality)
    return Image.open(file).convert("RGB")


CHANGES = {
    "same": lambda image: image,
    "smaller": lambda image: image.resize((60, 48)),
    "recompressed": lambda image: recompressed(image, 30),
    "brighter": lambda image: ImageEnhance.Brightness(image).enhance(1.25),
    "grey": lambda image: image.convert("L").convert("RGB"),
    "mirrored": ImageOps.mirror,
    "cropped": lambda image: cropped(image, 0.05, 0.05, 0.05, 0.05),
    "cornered": lambda image: cropped(image, 0.08, 0.06, 0, 0),
    "everything": lambda image: recompressed(ImageOps.mirror(cropped(image, 0.02, 0.06, 0.05, 0)).resize((70, 70)), 60),
}


def save(image, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    image.save(path)
    return path


def write_photos(root, numbers, classes="abc", change="same", suffix=".png"):
    """As <class>/<number>-<change>."""
    for label, name in enumerate(classes):
        for number in numbers:
            save(CHANGES[change](photo(label, number)), root / name / f"{number}-{change}{suffix}")
    return root
