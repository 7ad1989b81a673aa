"""The MATLAB files of Stanford Cars, and whether they belong to the images that a mirror put beside them."""

import logging
from collections.abc import Collection, Sequence
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import numpy as np
from scipy.io import loadmat

from conceptlight.arrays import Array
from conceptlight.errors import InputError, some_of
from conceptlight.io.images import Box, frame_of
from conceptlight.progress import progress_bar
from datamodules.catalog import Split

log = logging.getLogger("conceptlight")

_REMEDY = "Take the images and the annotations from the same mirror."
_STRAY_BOXES = 0.01  # Up to this share, boxes that cross the image's edge are slips of whoever drew them.


class Car(NamedTuple):
    file: str
    label: int
    box: Box
    split: Split


def read_class_names(path: Path) -> list[str]:
    return [str(name) for name in _variable(path, "class_names")]


def read_cars(path: Path, n_classes: int, split: Split | None = None) -> list[Car]:
    """The devkit has a file for each `split`. Without one, the rows say which they are in."""
    rows = _variable(path, "annotations")
    fields = rows.dtype.names or ()
    if "class" not in fields:
        raise InputError(f"{path} has no labels, only boxes. Put cars_test_annos_withlabels.mat beside it.")
    try:
        cars = [
            Car(
                PurePosixPath(str(row["fname" if "fname" in fields else "relative_im_path"])).name,
                int(row["class"]) - 1,  # MATLAB counts classes and pixels from 1.
                (int(row["bbox_x1"]) - 1, int(row["bbox_y1"]) - 1, int(row["bbox_x2"]), int(row["bbox_y2"])),
                split or ("held_out" if int(row["test"]) else "train"),
            )
            for row in rows
        ]
    except (TypeError, ValueError) as error:
        raise InputError(f"{path} is no list of Stanford Cars ({error}). {_REMEDY}") from error
    if strays := [car.file for car in cars if not 0 <= car.label < n_classes]:
        raise InputError(f"{path} gives {some_of(strays, 3)} a class outside 1 to {n_classes}. {_REMEDY}")
    return cars


def check_fit(cars: Sequence[Car], source: Path, folder: Path, files: Collection[str], boxes_are_used: bool) -> None:
    """Both halves number their files from 00001.jpg, so equal names alone do not show that labels fit."""
    listed = {car.file for car in cars}
    if listed != set(files):
        missing, unlisted = sorted(listed.difference(files)), sorted(set(files) - listed)
        raise InputError(
            f"{source} does not fit {folder}: it lists {len(cars):,} images, and the folder has {len(files):,}."
            + f" Missing: {some_of(missing, 3)}." * bool(missing)
            + f" Not listed: {some_of(unlisted, 3)}." * bool(unlisted)
            + f" {_REMEDY}"
        )
    shares = {car.file: _share_inside(folder / car.file, car.box) for car in progress_bar("checking boxes", cars)}
    if not (outside := [file for file, share in shares.items() if share < 1]):
        return
    finding = f"{len(outside):,} of {len(cars):,} boxes reach outside their image ({some_of(outside, 3)})"
    if len(outside) <= _STRAY_BOXES * len(cars) and min(shares.values()) > 0:
        if boxes_are_used:
            log.info("%s: %s, and are cut at its edge.", source, finding)
    elif boxes_are_used:
        raise InputError(f"{source} does not fit {folder}: {finding}. {_REMEDY}")
    else:
        log.warning(
            "%s does not fit %s: %s. Unless the images were only resized or cropped, the labels are wrong too. %s",
            *(source, folder, finding, _REMEDY),
        )


def _share_inside(path: Path, box: Box) -> float:
    try:
        inside = frame_of(path, box)
    except InputError:  # The check of all images names it, with the others like it.
        return 1
    return _area(inside) / max(_area(box), 1)


def _area(box: Box) -> float:
    return max(box[2] - box[0], 0) * max(box[3] - box[1], 0)


def _variable(path: Path, name: str) -> Array:
    try:
        return np.atleast_1d(loadmat(path, squeeze_me=True, variable_names=[name])[name])
    except Exception as error:  # SciPy sets no limit on what a damaged file raises.
        raise InputError(f"Cannot read {name!r} from {path} ({error}). Fetch the file again.") from error
