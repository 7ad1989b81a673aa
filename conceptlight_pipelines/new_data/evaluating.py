"""Evaluating a stored model with its stored calibration, on its own images or on others."""

import copy
import logging
import warnings
from collections.abc import Collection
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
import torch

from conceptlight.conformal.calibration import TooFewImagesWarning, images_needed
from conceptlight.errors import InputError, some_of
from conceptlight.metrics import keyed
from conceptlight.report.analysis import Analysis
from conceptlight.runs.run_state import GUIDED_WARNING, RunState
from conceptlight.runs.study import HeldOut
from conceptlight.serving import calibrations
from conceptlight.serving.model_folder import StoredModel, read_model
from conceptlight_pipelines.launch import console
from conceptlight_pipelines.new_data.new_images import Looked, look_at, read_like_the_run, relabelled
from conceptlight_pipelines.new_data.seen_images import seen_by
from conceptlight_pipelines.reporting import summary
from conceptlight_pipelines.runs.opened_run import OpenedRun
from conceptlight_pipelines.runs.run_split import split_of
from datamodules import ImageDataModule, ImageFolderDataModule
from datamodules.catalog import Catalog, Sample

log = logging.getLogger("conceptlight")

Split = Literal["validation", "test"]

_OF_THE_RUNS_DATA = (
    *("classes", "class_step", "validation_share", "calibration_per_class", "held_out_share"),
    *("group", "columns", "splits", "keypoints", "masks", "shortcut", "class_groups"),
)


class Evaluation(NamedTuple):
    metrics: dict[str, float]
    """Keyed as in `metrics.json`."""
    summary: str


def evaluate(run: OpenedRun, split: Split, *, every: bool = False, calibration: int | None = None) -> Evaluation:
    """On the run's own images, or on those that its options name. `every` takes all splits of those."""
    warnings.filterwarnings("ignore", category=TooFewImagesWarning)
    settings, folder = run.config.settings, run.path / "model"
    number = calibrations.numbers(folder)[-1] if calibration is None else calibration
    model = read_model(folder, trust_code=run.trusts_code, calibration=number)
    data, unread = settings.data, copy.copy(settings.data)
    if is_own := _is_the_runs_own(data, run.path, run.state):
        samples = _own_images(data.catalog, split, every)
        if split == "test" and run.state.is_guided_by_test:
            log.warning("%s", GUIDED_WARNING)
    else:
        catalog = _as_other_data(data := unread, model, run.config.overridden)
        samples = relabelled(_other_images(catalog, split, every), catalog, model, strict=False)
    images, remedy = look_at(samples, model, data, run.device), "Name others with --data.root."
    if not is_own:
        seen = seen_by(folder, run.trusts_code)
        images = images.without_seen(seen[:2], "the run has trained or calibrated on", remedy)
        images = images.without_groups(seen.groups).each_once()
    if number:
        log.info("Using calibration %d. For that of fit, pass --calibration 0.", number)
        images = images.without_seen([calibrations.seen(folder, number)], f"calibration {number} holds", remedy)
    log.info("%s images of %d classes", f"{len(images.labels):,}", len(images.labels.unique()))
    similarity = data.catalog.set_similarity() if is_own else None
    analysis = Analysis(settings.conformal.alpha, settings.conformal.randomized, settings.seed_everything, similarity)
    metrics, needed = _measure(model, images, analysis), images_needed(analysis.alpha)
    n_short = int((np.bincount(model.calibration_labels, minlength=len(model.class_names)) < needed).sum())
    tables = summary.of_models(metrics, analysis.alpha), summary.of_sets(metrics, model.name, n_short, needed)
    return Evaluation(metrics, "\n\n".join(tables))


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


def _as_other_data(data: ImageDataModule, model: StoredModel, overridden: Collection[str]) -> Catalog:
    """The run's choice of classes and splits, and its tables, were made for its own data."""
    runs = {key: getattr(data, key, None) for key in ("group", "splits")}
    runs["columns"] = asdict(data.columns) if isinstance(data, ImageFolderDataModule) else None
    given = {key.removeprefix("data.").partition(".")[0] for key in overridden}
    for key in (*_OF_THE_RUNS_DATA, *(["labels"] if "root" in given else [])):
        if hasattr(data, key) and key not in given:
            setattr(data, key, getattr(type(data), key))
    data.class_weights = None
    read_like_the_run(data, model, runs)
    with console.silently():
        catalog, _ = data.survey(data.split_as_listed())
    log.info("These are not the run's own images, so coverage holds only if they come from the same source.")
    if catalog.unreadable:
        log.warning("Left out %d unreadable images: %s", len(catalog.unreadable), some_of(catalog.unreadable, 3))
    return catalog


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
            own = replace(
                analysis, tuning=(held := model.as_model(name)).tuning, offered=held.scores(), features=held_out
            )
            found = own.metrics(logits) | own.of_scores(
                logits, (each for each in own.scores if each not in own.usual_scores)
            )
            for by in ("_by_class", *["_by_cluster"] * bool(own.tuning.clusters)):
                found |= own.of_scores(logits, own.scores, by)
            metrics |= keyed(name, found)
    return metrics
