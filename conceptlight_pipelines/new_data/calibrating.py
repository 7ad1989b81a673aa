"""A further calibration of a stored model, from new labelled images."""

import logging
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch

from conceptlight.conformal.calibration import images_needed
from conceptlight.errors import some_of
from conceptlight.runs.run_state import config_of, read_state
from conceptlight.serving import calibrations
from conceptlight.serving.model_folder import read_model, run_around
from conceptlight_pipelines.new_data import new_images
from conceptlight_pipelines.new_data.seen_images import seen_by
from datamodules import ImageFolderDataModule
from datamodules.catalog import Catalog

log = logging.getLogger("conceptlight")

_USUAL_ALPHA = 0.1


def calibrate(folder: Path, data: ImageFolderDataModule, device: torch.device, *, trusts_code: bool = False) -> int:
    """Add a calibration on all of `data` to the model in `folder`, and return its number."""
    model, lock = read_model(folder, trust_code=trusts_code, calibration=0), calibrations.lock(folder)
    settings = read_state(own).settings if (own := run_around(folder)) else {}
    data.copies = settings.get("data.copies")
    runs = config_of(own).get("data", {}).get("init_args", {})
    new_images.read_like_the_run(data, model, {**runs, "group": settings.get("data.group")})
    catalog = _listed(data)

    images = new_images.look_at(
        new_images.relabelled(catalog.samples, catalog, model, strict=True), model, data, device
    )
    seen = seen_by(folder, trusts_code)
    images = images.without_seen(
        [seen.trained], "the model was trained on", "They would void the guarantee: use others."
    )
    images = images.without_groups(seen.groups).each_once()
    _check_enough(np.bincount(images.labels, minlength=len(model.class_names)), model.class_names)

    with lock:
        number = calibrations.add(folder, images.features, images.labels, images.distances, images.seen)
    accuracy = (model.logits(images.features).argmax(dim=1) == images.labels).double().mean().item()
    log.info(
        "Calibrated on %s images, of which the model gets %.1f%% right.", f"{len(images.labels):,}", 100 * accuracy
    )
    return number


def _listed(data: ImageFolderDataModule) -> Catalog:
    """Every image counts, whatever split it is in, and too few to train on are no fault."""
    catalog = data.listing.catalog
    if catalog.unreadable:
        log.warning("Left out %d unreadable images: %s", len(catalog.unreadable), some_of(catalog.unreadable, 3))
    if catalog.skipped:
        log.warning(
            "Skipped %d files that are not images of a class: %s", len(catalog.skipped), some_of(catalog.skipped, 3)
        )
    return catalog


def _check_enough(counts: np.ndarray, class_names: Sequence[str]) -> None:
    if counts.sum() < (needed := images_needed(_USUAL_ALPHA)):
        log.warning(
            "alpha %g needs at least %d calibration images and there are %d.", _USUAL_ALPHA, needed, counts.sum()
        )
    if absent := [name for name, count in zip(class_names, counts, strict=True) if not count]:
        log.warning("No image is of %s. Coverage holds only for a mix of classes like this one.", some_of(absent, 3))
