"""A sweep: a fit for each seed, and on each seed's dense model for each K and m."""

import json
import logging
import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

from lightning import seed_everything
from lightning.pytorch.plugins.environments import SLURMEnvironment

from callbacks.wandb_logging import WandbSettings
from conceptlight.compare.comparison import Comparison
from conceptlight.compare.formats import SUFFIXES, render
from conceptlight.compare.grids import grids_of, place_for_heatmaps, write_heatmaps
from conceptlight.errors import InputError, require_at_least, some_of
from conceptlight.io.files import write_text
from conceptlight.io.own_files import OwnFiles
from conceptlight.runs import run_files
from conceptlight.runs.data_folders import refuse_inside_data
from conceptlight.runs.finished_runs import is_finished, read_runs, runs_in
from conceptlight.runs.run_state import CONTENTS, DATASET, RunState
from conceptlight.settings import flatten, neutral_values
from conceptlight_pipelines.config.reading import Config
from conceptlight_pipelines.launch.batching import Batching
from conceptlight_pipelines.launch.signals import Signals
from conceptlight_pipelines.launch.trainers import Trainers
from conceptlight_pipelines.methods import pipeline_of
from conceptlight_pipelines.qpm.stages import kind_of
from conceptlight_pipelines.reporting.tracking import tracking
from conceptlight_pipelines.runs.run_folder import RunFolder, default_path, id_from_sweep_agent
from conceptlight_pipelines.runs.sweep_folder import Cell, SweepFolder, shared_settings
from conceptlight_pipelines.runs.sweep_processes import GPU, visible_gpus
from conceptlight_pipelines.runs.sweep_queue import SweepQueue

log = logging.getLogger("conceptlight")


class Axes(NamedTuple):
    """What a sweep varies. None stands for the config's one value."""

    seeds: list[int] | None
    n_features: list[int] | None
    n_per_class: list[int] | None


@dataclass(frozen=True)
class _Plan:
    """`skipped` gives the reason for each K and m that no assignment exists for."""

    folder: SweepFolder
    cells: list[Cell]
    skipped: list[str]
    wandb: WandbSettings


def sweep(config: Config, axes: Axes, out: Path | None, fit_args: Sequence[str], signals: Signals) -> list[Cell]:
    """Returns the runs that have failed. Each is a process of its own, which makes `config` from `fit_args`."""
    plan = _plan(config, axes, out, fit_args)
    folder = plan.folder
    signals.advice = f"The same command goes on with the sweep in {folder.path}"
    for line in plan.skipped:
        log.warning("%s", line)
    if id_from_sweep_agent() and all(is_finished(folder.folder_of(cell)) for cell in plan.cells):
        _answer_the_agent(plan)
    failed = SweepQueue(folder, plan.cells, fills_cache=config.settings.cache_folder is not None).complete()
    _write_comparison(folder)
    for line in plan.skipped:
        log.info("%s", line)
    if failed:
        log.warning("Failed: %s. The same command tries them again.", some_of([cell.name for cell in failed], 20))
    return failed


def _plan(config: Config, axes: Axes, out: Path | None, fit_args: Sequence[str]) -> _Plan:
    """Everything that can be refused is refused here, before the first fit."""
    settings, flat = config.settings, dict(flatten(config.stored))
    _check(axes, config.overridden, flat)
    seeds = list(dict.fromkeys(axes.seeds or [settings.seed_everything]))
    trainers = Trainers(settings.trainer, batching=Batching.of(settings))

    seed_everything(seeds[0], verbose=False)
    settings.data.prepare_data()
    settings.data.setup()
    pipeline = pipeline_of(settings)
    sizes: Sequence[tuple[int, int] | None] = [None]
    skipped: list[str] = []
    if flat["method"] == "qpm":
        sizes, skipped = _sizes(settings, axes)
    else:
        pipeline.check()
    if not sizes and not id_from_sweep_agent():  # An agent gives up after a few commands that fail.
        raise InputError("\n".join(["No cell of the grid is feasible.", *skipped[:3]]))

    identity = config.on_devices(trainers.world_size).identity(pipeline.fingerprints())
    shared = shared_settings(identity) | {"images": identity[DATASET], "dense.from_run": flat.get("dense.from_run")}
    of_format_1, usual = (default_path(f"{config.name}-sweep", shared | each) for each in ({CONTENTS: None}, {}))
    path = (out or (of_format_1 if of_format_1.exists() else usual)).expanduser()
    refuse_inside_data(config.stored, [path, path / "figures"], str(path), "an --out")
    if (path / "state.json").exists():
        raise InputError(f"--out: {path} is one run's folder, and a sweep makes a folder of runs. Name another.")
    cells = [Cell(seed, each) for seed in seeds for each in sizes]
    gpus = _gpus_to_share_out(trainers, config, len(cells))
    folder = SweepFolder(path, fit_args, bool(flat.get("dense.from_run")), gpus, bool(gpus) and len(cells) > 1)
    folder.refuse_other_settings(identity, neutral_values(settings))
    for cell in cells:
        if not (folder.folder_of(cell) / "state.json").exists():
            run_files.refuse_occupied(folder.folder_of(cell), "--out")
    _place_for_tables(path)
    if flat["method"] == "qpm":
        place_for_heatmaps(path / "figures", "--out")
    return _Plan(folder, cells, skipped, settings.wandb)


def _place_for_tables(folder: Path) -> OwnFiles:
    own = OwnFiles(folder, "comparison", [f"comparison{suffix}" for suffix in SUFFIXES], "or pass another --out")
    if not own.has_record and runs_in(folder):  # Version 0.1 kept no record.
        own.adopt(own.present())
    own.refuse_to_lose()
    return own


def _check(axes: Axes, overridden: Collection[str], flat: Mapping[str, Any]) -> None:
    if "run_dir" in overridden:
        raise InputError("--run_dir names one run, and a sweep makes several. Name their folder with --out.")
    if flat["trainer.fast_dev_run"]:
        raise InputError("trainer.fast_dev_run keeps nothing for a sweep to compare. Try the settings with fit.")
    n_tasks = os.environ["SLURM_NTASKS"] if SLURMEnvironment.detect() else os.environ.get("WORLD_SIZE", "1")
    if n_tasks != "1" or flat["trainer.num_nodes"] != 1:
        raise InputError(
            "A sweep starts each fit's ranks itself, on one node. Run it as one task, without torchrun and "
            "trainer.num_nodes. For several nodes, give each its own --seeds and the same --out."
        )
    if id_from_sweep_agent() and any(len(each or ()) > 1 for each in axes):
        raise InputError("A W&B agent expects one run. Give --seeds, --n_features and --n_per_class one value each.")
    if flat["method"] != "qpm" and (axes.n_features or axes.n_per_class):
        raise InputError(f"--n_features and --n_per_class belong to method qpm. For {flat['method']}, pass --seeds.")
    for name in ("n_features", "n_per_class"):
        require_at_least(1, {f"--{name}": min(getattr(axes, name) or [1])})
    if outside := [seed for seed in axes.seeds or () if not 0 <= seed < 2**32]:
        raise InputError(f"--seeds must be from 0 to {2**32 - 1}, not {outside[0]}.")


def _sizes(settings: Any, axes: Axes) -> tuple[list[tuple[int, int]], list[str]]:
    """The feasible pairs of K and m, and a line for each of the others."""
    data, assign = settings.data, settings.assign
    n_dense = kind_of(settings).n_features
    feasible, skipped = [], []
    pairs = product(axes.n_features or [assign.n_features], axes.n_per_class or [assign.n_per_class])
    for k, m in dict.fromkeys(pairs):
        try:
            feasible.append(replace(assign, n_features=k, n_per_class=m).sizes(n_dense, len(data.catalog.class_names)))
        except InputError as error:
            skipped.append(f"Skipped K={k or 'default'}, m={m or 'default'}: {error}")
    return feasible, skipped


def _gpus_to_share_out(trainers: Trainers, config: Config, n_cells: int) -> list[GPU]:
    """None if the fits are to choose their devices as `fit` does. W&B's agents each bring one run of many."""
    is_ours_to_choose = trainers.chooses_devices and config.settings.scaling.factor != "devices"
    has_several_gpus = trainers.device.type == "cuda" and trainers.n_found > 1
    has_several_runs = n_cells > 1 or id_from_sweep_agent()
    return visible_gpus(trainers.n_found) if is_ours_to_choose and has_several_gpus and has_several_runs else []


def _write_comparison(folder: SweepFolder) -> None:
    """Of every finished run in the folder, whichever job made it. Under a lock, so the last to write has them all."""
    if not any(map(is_finished, runs_in(folder.path))):
        return
    with folder.lock("comparison", "another job is writing the comparison"):
        comparison = Comparison.of(read_runs(list(filter(is_finished, runs_in(folder.path)))))
        with _place_for_tables(folder.path).guarding():
            for suffix, form in SUFFIXES.items():
                write_text(folder.path / f"comparison{suffix}", render(comparison, form))
        if grids := grids_of(comparison.groups):
            write_heatmaps(grids, place_for_heatmaps(folder.path / "figures", "--out"))
    log.info("\n%s\nTables%s: %s", render(comparison, "text"), " and heatmaps" * bool(grids), folder.path)


def _answer_the_agent(plan: _Plan) -> None:
    """Open and close the run that W&B waits for, when no fit will: the cell is infeasible, or was finished before."""
    state = RunState({}, wandb_id=id_from_sweep_agent() or "")
    plan.folder.path.mkdir(parents=True, exist_ok=True)
    run = RunFolder(plan.folder.folder_of(plan.cells[0]) if plan.cells else plan.folder.path, state)
    notes = {"skipped": plan.skipped[0]} if plan.skipped else {}
    with tracking(plan.wandb, plan.wandb.resolved_mode(), run, notes) as logger:
        if logger and plan.cells:
            logger.log_summary(json.loads((run.path / "metrics.json").read_text(encoding="utf-8")))
