"""Which images a stored model has been trained and calibrated on."""

import logging
from contextlib import suppress
from pathlib import Path

import numpy as np

from conceptlight import calibrations
from conceptlight.copies.seen import TRAINED_FILE, Seen
from conceptlight.errors import InputError
from conceptlight.model_folder import format_of, run_around
from conceptlight.study import Study
from conceptlight_cli import console
from conceptlight_cli.opened_run import run_config
from conceptlight_cli.run_split import split_of
from conceptlight_cli.run_state import read_state

log = logging.getLogger("conceptlight")


def seen_by(folder: Path, trusts_code: bool) -> tuple[Seen, Seen]:
    """The images that the model in `folder` was trained on or chose its epoch by, and those of its calibration 0."""
    if format_of(folder) > 1:
        return Seen.read(folder / TRAINED_FILE), calibrations.seen(folder, 0)
    if (run := run_around(folder)) is None:
        log.warning("This model was stored with no record of its training images. Be sure that none is among these.")
        return (Seen(np.empty(0, np.int64), None),) * 2
    return _of_format_1(run, trusts_code)


def _of_format_1(run: Path, trusts_code: bool) -> tuple[Seen, Seen]:
    """It has marks, but no prints. Those are taken from the run's images, if they are still there."""
    marks = Study(run / "study").seen()
    with suppress(InputError), console.silently():
        data, _ = run_config(run, ["--trust_config"] * trusts_code, "calibrate").data_and_device()
        if split := split_of(run, read_state(run), data):
            data.use(data.survey(split)[0], split)
            trained, calibrated = data.prints("train", "validation"), data.prints("calibration")
            return Seen(marks["trained"], trained), Seen(marks["calibrated"], calibrated)
    log.warning("The run's images are not at its data.root, so only exact copies of them can be recognised.")
    return Seen(marks["trained"], None), Seen(marks["calibrated"], None)
