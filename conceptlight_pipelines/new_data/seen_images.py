"""Which images a stored model has been trained and calibrated on."""

import logging
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from conceptlight.copies.seen import TRAINED_FILE, Seen
from conceptlight.errors import InputError
from conceptlight.runs.run_state import read_state
from conceptlight.runs.study import Study
from conceptlight.serving import calibrations
from conceptlight.serving.model_folder import format_of, run_around
from conceptlight_pipelines.launch import console
from conceptlight_pipelines.runs.opened_run import OpenedRun
from conceptlight_pipelines.runs.run_split import split_of
from datamodules.catalog import groups_of

log = logging.getLogger("conceptlight")


class SeenImages(NamedTuple):
    trained: Seen
    """With those that chose its epoch."""
    calibrated: Seen
    """Those of calibration 0."""
    groups: set[str]
    """Of the first. Only its run knows them."""


def seen_by(folder: Path, trusts_code: bool) -> SeenImages:
    run = run_around(folder)
    if format_of(folder) > 1:
        groups = Study(run / "study").groups() if run else set()
        return SeenImages(Seen.read(folder / TRAINED_FILE), calibrations.seen(folder, 0), groups)
    if run is None:
        log.warning("This model was stored with no record of its training images. Be sure that none is among these.")
        return SeenImages(nothing := Seen(np.empty(0, np.int64), None), nothing, set())
    return _of_format_1(run, trusts_code)


def _of_format_1(run: Path, trusts_code: bool) -> SeenImages:
    """It has only marks. The rest is taken from the run's images, if they are still there."""
    marks = Study(run / "study").seen()
    with suppress(InputError), console.silently():
        data = OpenedRun(run, trusts_code=trusts_code).config.settings.data
        if split := split_of(run, read_state(run), data):
            catalog, _ = data.survey(split)
            trained = Seen(marks["trained"], data.prints(learnt := catalog.learnt()))
            return SeenImages(
                trained, Seen(marks["calibrated"], data.prints(catalog.of("calibration"))), groups_of(learnt)
            )
    log.warning("The run's images are not at its data.root, so only exact copies of them can be recognised.")
    return SeenImages(Seen(marks["trained"], None), Seen(marks["calibrated"], None), set())
