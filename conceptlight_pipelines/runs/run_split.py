"""A run's own split of its images: storing it, finding it again, and working it out for a run of format 1."""

import csv
import glob
import io
import json
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from conceptlight.errors import InputError
from conceptlight.io.files import for_a_spreadsheet, write_bytes, write_text
from conceptlight.io.images import Preprocessing, marks_of, pixel_key
from conceptlight.io.pixel_ranges import NO_RANGES, WHOLE_RANGES
from conceptlight.io.text import no_formula, printable
from conceptlight.runs.run_state import CONTENTS, RunState, config_of, differences, read_state
from conceptlight.runs.study import Study
from conceptlight_pipelines.refit.plan import Plan
from conceptlight_pipelines.runs.run_folder import RunFolder
from datamodules import ImageDataModule
from datamodules.catalog import Catalog, file_of, name_of
from datamodules.stored_split import SPLIT_FILE, StoredSplit

if TYPE_CHECKING:
    from conceptlight_pipelines.config.reading import Config

COPIES_FILE, IMAGES_FILE = "copies.csv", "images.csv"

BY_CONTENTS = {"backbone.weights": ""}  # Its path may change.
# An edit changes the size of these, and so format 1's fingerprint. Their pixels may also differ between decoders.
_COMPRESSED = (".jpg", ".jpeg", ".png", ".webp", ".avif", ".gif")


class EditedImagesError(InputError):
    """A run of format 1 has images of these names and sizes, but with other pixels."""


def runs_like(config: "Config") -> list[Path]:
    """The runs in the default place that have these settings, whatever their data."""
    states = sorted(Path("runs").glob(f"{glob.escape(config.name)}-{'[0-9a-f]' * 8}/state.json"))
    ours = config.identity(BY_CONTENTS)
    return [
        file.parent
        for file in states
        if not differences(config.identity(BY_CONTENTS, config_of(file.parent)), ours, {})
    ]


def refits_like(plan: Plan) -> list[Path]:
    """Those beside the run that it refits which have its corrections."""
    assert plan.earlier is not None
    stem = plan.earlier.stem
    runs = (each.parent for each in sorted(stem.parent.glob(f"{glob.escape(stem.name)}-refit[0-9]*/state.json")))
    return [run for run in runs if read_state(run).settings.get("corrections") == plan.fingerprint]


def latest_first(runs: Iterable[Path]) -> list[Path]:
    """Those that have stored their split."""
    files = filter(Path.exists, (run / SPLIT_FILE for run in runs))
    return [file.parent for file in sorted(files, key=lambda file: -file.stat().st_mtime_ns)]


def split_of(run: Path, state: RunState, data: ImageDataModule) -> StoredSplit | None:
    """None if `data` is not what the run was made from. Otherwise `data` is left listed as the run listed it."""
    stored = StoredSplit.read(run / SPLIT_FILE) if (run / SPLIT_FILE).exists() else None
    ranges, split = stored.ranges if stored else WHOLE_RANGES if state.format_version == 1 else NO_RANGES, None
    data.read_for(ranges)
    try:
        if ranges == WHOLE_RANGES and not _can_be_listed(data):
            return None
        split = (stored if stored.fits(data.listing) else None) if stored else _worked_out(run, state, data)
        return split
    finally:
        if split is None:
            data.read_for(NO_RANGES)


def _can_be_listed(data: ImageDataModule) -> bool:
    with suppress(InputError):
        return bool(data.listing)
    return False


def _worked_out(run: Path, state: RunState, data: ImageDataModule) -> StoredSplit | None:
    if state.format_version == 1:
        return _of_format_1(run, state, data)
    if state.settings.get(CONTENTS) != data.listing.digest_of(data.listing.catalog.samples):
        return None
    split = data.new_split()  # The run was killed before it had stored one.
    return split if data.survey(split)[0].fingerprint() == state.settings["images"] else None


def store(run: RunFolder, data: ImageDataModule) -> None:
    """With the lists of its images and copies. A run of format 1 thereby becomes one of today's."""
    if not ((file := run.path / SPLIT_FILE).exists() and StoredSplit.read(file).fits(data.listing)):
        if copies := data.catalog.copies:
            rows = csv.writer(text := io.StringIO(), lineterminator="\n")
            rows.writerow(["path", "split", "copy_of", "split_of_that"])
            for pair in copies:
                rows.writerow(cell for each in pair[:2] for cell in (no_formula(printable(name_of(each))), each.split))
            write_text(run.path / COPIES_FILE, text.getvalue())
        images = [*data.catalog.samples, *(each._replace(split="left_out") for each in data.catalog.excluded)]
        images += [each.sample for each in data.catalog.copies if each.sample.split == "left_out"]
        cells = ((data.path_of(each), data.catalog.class_names[each.label], each.split) for each in images)
        table = ([no_formula(printable(cell)) for cell in row] for row in cells if row[2] != "shifted")
        write_bytes(run.path / IMAGES_FILE, for_a_spreadsheet([["path", "label", "split"], *table]))
        data.split.write(file)
    run.record_split(sum(each.sample.split == "left_out" for each in data.catalog.copies))


def _of_format_1(run: Path, state: RunState, data: ImageDataModule) -> StoredSplit | None:
    """Format 1 dealt copies and unnamed groups like any image, and scaled deep pixels by their type's whole range."""
    split = replace(data.split_as_listed(), ranges=WHOLE_RANGES)
    catalog, _ = data.survey(split)
    if catalog.fingerprint() != state.settings.get("images"):
        return None
    _refuse_edited(run, catalog)
    return data.with_copies_noted(split)


def _refuse_edited(run: Path, catalog: Catalog) -> None:
    """By the digests of resized pixels that a finished run has of its training and calibration images."""
    try:
        preprocessing = Preprocessing(**json.loads((run / "model/model.json").read_bytes())["preprocessing"])
        marks = set(np.concatenate([*Study(run / "study").seen().values()]).tolist())
    except (OSError, ValueError, KeyError):
        return  # It is not finished.
    for sample in catalog.samples if marks else ():
        file = file_of(sample)
        if file and sample.split not in ("test", "shifted") and file.path.suffix.lower() not in _COMPRESSED:
            (mark,) = marks_of([pixel_key(preprocessing(sample.picture.open()))])
            if mark not in marks:
                raise EditedImagesError(
                    f"{run} holds a run on other images: {file.location} has changed. "
                    "Restore it to continue that run, or pass another --run_dir."
                )
