"""The `validate` and `test` commands: a stored model with its stored calibration, on its own images or on others."""

import json
import logging
import sys
import warnings
from collections.abc import Sequence
from contextlib import redirect_stdout, suppress
from pathlib import Path
from typing import Literal

import numpy as np
import torch

from conceptlight.conformal.calibration import TooFewImagesWarning, images_needed
from conceptlight.errors import InputError, some_of
from conceptlight.metrics import classification_metrics, keyed
from conceptlight.report.analysis import Analysis
from conceptlight.runs.run_state import RunState
from conceptlight.runs.study import HeldOut
from conceptlight.serving import calibrations
from conceptlight.serving.model_folder import StoredModel, read_model
from conceptlight_pipelines.config.parsing import Config
from conceptlight_pipelines.launch import console
from conceptlight_pipelines.new_data.new_images import Looked, grouped_like_the_run, look_at, relabelled
from conceptlight_pipelines.new_data.seen_images import seen_by
from conceptlight_pipelines.reporting import summary
from conceptlight_pipelines.runs.opened_run import finished_state, run_config, run_parser
from conceptlight_pipelines.runs.run_split import split_of
from datamodules import ImageDataModule
from datamodules.catalog import Catalog, Sample

log = logging.getLogger("conceptlight")

Split = Literal["validation", "test"]

_OF_THE_RUNS_DATA = (
    *("classes", "class_step", "validation_share", "calibration_per_class", "held_out_share"),
    *("group", "keypoints", "masks", "shortcut"),
)


def evaluate(command: str, split: Split, args: Sequence[str]) -> None:
    description = f"Evaluate a finished run on {split} images, with its stored calibration. It writes nothing."
    parser = run_parser(command, description, "[--data.root DIR] [--all] [--json]")
    parser.add_argument("--all", action="store_true", help="Of other data, use the images of every split.")
    parser.add_argument("--json", action="store_true", help="Print the metrics as JSON, keyed as in metrics.json.")
    parser.add_argument("--calibration", type=int, metavar="N", help="0 for that of fit. By default the latest.")
    options, overrides = parser.parse_known_args(args)
    state = finished_state(path := options.run_dir.expanduser())
    warnings.filterwarnings("ignore", category=TooFewImagesWarning)
    with redirect_stdout(sys.stderr if options.json else sys.stdout):
        config = run_config(path, overrides, command)
        number = calibrations.numbers(path / "model")[-1] if options.calibration is None else options.calibration
        model = read_model(path / "model", trust_code=config.trusts_code, calibration=number)
        data, device = config.data_and_device()
        if is_own := _is_the_runs_own(data, path, state):
            samples = _own_images(data.catalog, split, options.all)
        else:
            data, catalog = _other_data(config, overrides)
            samples = relabelled(_other_images(catalog, split, options.all), catalog, model, strict=False)
        images = look_at(samples, model, data, device)
        remedy = "Name others with --data.root."
        if not is_own:
            seen = seen_by(path / "model", config.trusts_code)
            images = images.without_seen(seen[:2], "the run has trained or calibrated on", remedy)
            images = images.without_groups(seen.groups).each_once()
        if number:
            log.info("Using calibration %d. For that of fit, pass --calibration 0.", number)
            seen_later = [calibrations.seen(path / "model", number)]
            images = images.without_seen(seen_later, f"calibration {number} holds", remedy)
        log.info("%s images of %d classes", f"{len(images.labels):,}", len(images.labels.unique()))
        settings = config.build()
        analysis = Analysis(settings.conformal.alpha, settings.conformal.randomized, settings.seed_everything)
        metrics = _measure(model, images, analysis)
    if options.json:
        print(json.dumps(metrics, indent=2))
    else:
        counts = np.bincount(model.calibration_labels, minlength=len(model.class_names))
        n_short = int((counts < images_needed(analysis.alpha)).sum())
        sets = summary.of_sets(metrics, model.name, n_short, images_needed(analysis.alpha))
        print("", summary.of_models(metrics, analysis.alpha), "", sets, sep="\n")


def _is_the_runs_own(data: ImageDataModule, path: Path, state: RunState) -> bool:
    data.prepare_data()
    with suppress(InputError), console.silently():  # Other data need not be fit to train on.
        if split := split_of(path, state, data):
            data.use(data.survey(split)[0], split)
            return True
    return False


def _own_images(catalog: Catalog, split: Split, every: bool) -> list[Sample]:
    if every:
        raise InputError("--all is for other data: the run has trained and calibrated on these images. Leave it out.")
    if not (samples := catalog.of(split)):
        raise InputError("The run has no validation images. Use the command test, or fit with data.validation_share.")
    return samples


def _other_data(config: Config, overrides: Sequence[str]) -> tuple[ImageDataModule, Catalog]:
    """The run's choice of classes and splits, and its tables, were made for its own data."""
    data, _ = config.data_and_device()
    runs_group = getattr(data, "group", None)
    given = {arg.partition("=")[0].removeprefix("--data.") for arg in overrides}
    for key in (*_OF_THE_RUNS_DATA, *(["labels"] if "root" in given else [])):
        if hasattr(data, key) and key not in given:
            setattr(data, key, getattr(type(data), key))
    data.class_weights = None
    grouped_like_the_run(data, runs_group)
    with console.silently():
        catalog, _ = data.survey(data.split_as_listed())
    log.info("These are not the run's own images, so coverage holds only if they come from the same source.")
    if catalog.unreadable:
        log.warning("Left out %d unreadable images: %s", len(catalog.unreadable), some_of(catalog.unreadable, 3))
    return data, catalog


def _other_images(catalog: Catalog, split: Split, every: bool) -> list[Sample]:
    """Nothing is calibrated here, so all the held-out images are test images."""
    listed = [sample for sample in catalog.samples if sample.split != "shifted"]
    if every or not catalog.has_own_splits:
        return listed
    split = split if catalog.of(split) else "test"
    wanted = ("validation",) if split == "validation" else ("calibration", "test")
    samples = [sample for sample in listed if sample.split in wanted]
    log.info("Using the %s split: %d of %d images. For all of them, pass --all.", split, len(samples), len(listed))
    return samples


def _measure(model: StoredModel, images: Looked, analysis: Analysis) -> dict[str, float]:
    held_out = HeldOut(model.calibration_features, model.calibration_labels, images.features, images.labels)
    metrics: dict[str, float] = {}
    with torch.no_grad():
        for name, head in model.heads().items():
            logits = held_out.through(head)
            sets = analysis.sets(logits, held_out, model.as_model(name).scores())
            metrics |= keyed(name, classification_metrics(logits.test, logits.labels) | sets)
    return metrics
