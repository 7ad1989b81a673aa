"""What must hold of the data before training starts."""

import logging
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from PIL import Image

from conceptlight.arrays import Array
from conceptlight.errors import InputError, some_of
from conceptlight.images import DECODING_ERRORS, has_deep_pixels
from conceptlight.progress import progress_bar
from datamodules.catalog import Catalog, ImageFile
from datamodules.shortcut import OnPlainColour

log = logging.getLogger("conceptlight")


def check_classes(catalog: Catalog) -> None:
    if len(catalog.class_names) < 2:
        raise InputError(
            f"The data has only one class ({some_of(catalog.class_names)}), and a classifier needs two or more. "
            "Point data.root at the folder that holds all the class folders, or widen data.classes."
        )
    if untrained := _names(catalog, catalog.counts("train") == 0):
        raise InputError(
            f"These classes have no training image: {untrained}. "
            "Give their folders the same name in every split, or leave them out with data.classes."
        )


def check_held_out(catalog: Catalog, calibration_per_class: int | None) -> None:
    counts = catalog.counts("held_out")
    if counts.sum() < 2:
        raise InputError(
            f"There are no images to calibrate on: {counts.sum()} are held out of training, and calibrating and "
            "testing need one each at the least. Add images to test/<class>/, or more images to each class folder."
        )
    if calibration_per_class is not None and (short := _names(catalog, counts <= calibration_per_class)):
        raise InputError(
            f"data.calibration_per_class is {calibration_per_class}, which leaves no test image of: {short}. "
            "Lower it, or set it to null to calibrate on a random share."
        )
    if unseen := _names(catalog, counts == 0):
        log.warning("These classes have no held-out image, so metrics and coverage say nothing of them: %s.", unseen)


def check_readable(catalog: Catalog) -> None:
    """Decode every file once, so that a damaged one is named now and not an hour into training."""
    files = catalog.files()
    with ThreadPoolExecutor() as pool:
        verdicts = progress_bar("checking images", pool.map(_is_readable, files), total=len(files), unit="image")
        damaged = [str(file.path) for readable, file in zip(verdicts, files, strict=True) if not readable]
    if damaged:
        raise InputError(
            f"These images are missing, damaged or of an unknown pixel range: {some_of(damaged, 10)}. "
            "Replace or remove them."
        )
    masked = [sample.picture for sample in catalog.samples if isinstance(sample.picture, OnPlainColour)]
    for picture in progress_bar("checking masks", masked, unit="image"):
        picture.annotation.mask()


def _is_readable(file: ImageFile) -> bool:
    try:
        with Image.open(file.path) as image:
            image.draft(None, (1, 1))  # A JPEG is still read to its end, at a fraction of the cost.
            image.load()
            if has_deep_pixels(image):
                file.open()  # Their range may have no meaning as brightness.
    except DECODING_ERRORS:
        return False
    return True


def _names(catalog: Catalog, which: Array) -> str:
    return some_of([catalog.class_names[label] for label in np.flatnonzero(which)])
