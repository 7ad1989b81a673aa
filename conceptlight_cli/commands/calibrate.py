"""The `calibrate` command: a further calibration, from new labelled images."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import numpy as np

from conceptlight.conformal.calibration import images_needed
from conceptlight.errors import some_of
from conceptlight.runs.run_state import read_state
from conceptlight.serving import calibrations
from conceptlight.serving.model_folder import find_model, read_model, run_around
from conceptlight.serving.predictor import usable_device
from conceptlight_cli.options import stored_model as model_options
from conceptlight_pipelines.launch import console
from conceptlight_pipelines.launch.signals import Signals
from conceptlight_pipelines.new_data import new_images
from conceptlight_pipelines.new_data.seen_images import seen_by
from datamodules import ImageFolderDataModule
from datamodules.catalog import Catalog

log = logging.getLogger("conceptlight")

_USUAL_ALPHA = 0.1


def run(args: Sequence[str], signals: Signals) -> None:
    description = "Calibrate a model on new labelled images. It uses those from then on, and keeps the old ones."
    parser = model_options.model_parser("calibrate", description, "--data.root DIR")
    parser.add_argument("--data.root", dest="root", type=Path, metavar="DIR", help="Class folders, or a label table.")
    parser.add_argument("--data.labels", dest="labels", type=Path, metavar="CSV", help="A table of path and label.")
    parser.add_argument(
        "--data.skip_unreadable",
        dest="skip",
        nargs="?",
        const="true",
        choices=("true", "false"),
        help="Leave out damaged images.",
    )
    parser.add_argument("--data.group", dest="group", metavar="COLUMN", help="As for fit. By default the run's.")
    model_options.add_device(parser)
    options = parser.parse_args(args)
    console.quieten_libraries()
    folder, device = find_model(options.run_dir.expanduser()), usable_device(model_options.device(options))
    model, lock = read_model(folder, trust_code=options.trust_config, calibration=0), calibrations.lock(folder)
    group: Literal[False] | str | None = False if str(options.group).lower() == "false" else options.group
    data = ImageFolderDataModule(
        root=options.root, labels=options.labels, skip_unreadable=options.skip == "true", group=group, seed=0
    )
    settings = read_state(own).settings if (own := run_around(folder)) else {}
    data.copies = settings.get("data.copies")
    new_images.grouped_like_the_run(data, settings.get("data.group"))
    catalog = _listed(data)

    images = new_images.look_at(
        new_images.relabelled(catalog.samples, catalog, model, strict=True), model, data, device
    )
    seen = seen_by(folder, options.trust_config)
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
    log.info("This is calibration %d, which is now the default. For that of fit, pass --calibration 0.", number)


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
