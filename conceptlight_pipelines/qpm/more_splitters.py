"""Other splitters on a finished run's QPM, whose own results stay as they are."""

import logging
import warnings
from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import torch
from filelock import FileLock
from torch import Tensor

from conceptlight import progress
from conceptlight.arrays import Array
from conceptlight.conformal.calibration import TooFewImagesWarning
from conceptlight.errors import InputError
from conceptlight.io.own_files import OwnFiles
from conceptlight.metrics import keyed
from conceptlight.qpm.feature_views import ViewSettings
from conceptlight.qpm.model import QPM
from conceptlight.qpm.study import QPMStudy
from conceptlight.report.analysis import Analysis
from conceptlight.runs.trials import Trial, read_trials
from conceptlight_pipelines.qpm import summary, trying
from conceptlight_pipelines.runs.opened_run import OpenedRun
from splitters import Splitter

if TYPE_CHECKING:
    from conceptlight_pipelines.qpm.run_images import RunImages

log = logging.getLogger("conceptlight")


def try_splitters(
    run: OpenedRun, splitters: Sequence[tuple[Splitter, dict[str, Any]]], similarity: ViewSettings, name: str | None
) -> str:
    """Each comes with the settings that are stored beside its result. Returns the table of all the run's splits."""
    warnings.filterwarnings("ignore", category=TooFewImagesWarning)  # `fit` has said it.
    path, settings = run.path, run.state.settings
    study, folder = QPMStudy(path / "study"), path / "splits"
    analysis = Analysis(settings["conformal.alpha"], settings["conformal.randomized"], settings["seed_everything"])
    images = _ImagesOnDemand(run)
    bench = trying.Bench(study, images, analysis, similarity)
    read_trials(folder)  # A damaged file is told before the work.
    if similarity.encoder or any(splitter.reads_run_images for splitter, _ in splitters):
        images.open()
    for splitter, _ in splitters:
        splitter.prefetch_weights()

    features = study.held_out("qpm")
    metrics = {key: value for stage in run.state.stages.values() for key, value in stage.items()}
    spread: dict[str, float] = {}
    with progress.showing(True):
        metrics |= bench.own_similarities
        own = trying.own_splits(study)
        for model, split in own.items():
            tuned = trying.analysis_of(analysis, study, split, study.tuning(model))
            spread |= keyed(model, tuned.spread(features.through(split.logits)))
        names = list(own)
        for splitter, spec in splitters:
            trial = _try_and_keep(bench, splitter, name or splitter.name, spec, folder)
            metrics, spread = metrics | trial.metrics, spread | trial.spread
            names.append(trial.name)
    return summary.of_splitters(names, metrics, spread)


def _try_and_keep(bench: trying.Bench, splitter: Splitter, name: str, spec: dict[str, Any], folder: Path) -> Trial:
    """A result is replaced only while unedited, by one of the same settings. Any other takes the next free name."""
    try:
        folder.mkdir(exist_ok=True)
        (folder / ".lock").touch()
    except OSError as error:
        raise InputError(f"Cannot write to {folder} ({error.strerror}). Work on a copy of the run.") from error
    split = bench.split(splitter)
    own = OwnFiles(folder, "split", ["[!.]*.json"], "or pass another --name")
    with FileLock(folder / ".lock"), own.guarding():
        if not own.has_record:  # Version 0.1 kept none.
            own.adopt(own.present())
        others = [each.name for each in read_trials(folder) if not each.repeats(spec, bench.similarity_settings)]
        taken = {*trying.TAKEN_NAMES, *others, *(each.name for each in read_trials(bench.study.others))}
        taken |= {path.stem for path in own.present() if own.is_users(path)}
        candidates = (f"{name}_{number}" if number > 1 else name for number in count(1))
        trial = bench.trial(split, next(each for each in candidates if each not in taken), spec)
        trial.write(folder)
    log.info("%s: %d concepts, in %s", trial.name, len(trial.concepts), folder / f"{trial.name}.json")
    trying.say_what_is_left_whole(split)
    return trial


class _ImagesOnDemand:
    """Most splitters need only the stored codes, and so neither the data nor the seconds that Lightning takes."""

    def __init__(self, run: OpenedRun) -> None:
        self.run = run

    def open(self) -> "RunImages":
        return self._opened

    @cached_property
    def _opened(self) -> "RunImages":
        from conceptlight_pipelines.qpm.run_images import RunImages

        return RunImages(self.run.path / "model", self.run.images(), self.run.device, self.run.trusts_code)

    @property
    def device(self) -> torch.device:
        return self._opened.device

    @property
    def qpm(self) -> QPM:
        return self._opened.qpm

    def batches(self, split: Literal["train", "test"], rows: Array) -> Iterable[tuple[Tensor, Tensor]]:
        return self._opened.batches(split, rows)
