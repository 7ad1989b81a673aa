"""The `compare` command: means and spreads over seeds, and changes against the baseline."""

import glob
import logging
import sys
from argparse import ArgumentParser
from collections.abc import Sequence
from pathlib import Path

from conceptlight.compare.comparison import Comparison
from conceptlight.compare.formats import FORMATS, SUFFIXES, USUAL_METRICS, render
from conceptlight.compare.grids import grids_of, place_for_heatmaps, write_heatmaps
from conceptlight.errors import InputError
from conceptlight.io.own_files import OwnFiles
from conceptlight.runs.finished_runs import read_runs
from conceptlight.runs.run_state import config_of
from conceptlight_pipelines.launch.signals import Signals

log = logging.getLogger("conceptlight")


def run(args: Sequence[str], signals: Signals) -> None:
    options = _make_parser().parse_intermixed_args(args)
    form = options.format or (SUFFIXES.get(options.out.suffix.lower()) if options.out else "text")
    if form is None:
        raise InputError(f"--out: {options.out} ends in none of {', '.join(SUFFIXES)}. Rename it, or pass --format.")
    if options.out and options.out.is_dir():
        raise InputError(f"--out: {options.out} is a folder. Name a file.")
    comparison = Comparison.of(read_runs(options.runs))
    text = render(comparison, form, options.metrics)
    grids = grids_of(comparison.groups)
    if options.figures and not grids:
        raise InputError(
            "--figures needs runs that set assign.n_features and assign.n_per_class, and differ in those and the seed "
            "alone. The sweep command makes them."
        )
    heatmaps = _place_for_figures(options.figures, comparison) if options.figures else None
    if options.out or form == "csv" or not sys.stdout.isatty():  # Otherwise they are read under the table.
        for note in comparison.notes:
            log.warning("%s", note)
    if options.out:
        from conceptlight.io.files import write_text  # It imports torch, which takes seconds.

        own = OwnFiles(options.out.parent, "comparison", [glob.escape(options.out.name)], "or pass another --out")
        with own.guarding():
            write_text(options.out, text)
    else:
        sys.stdout.write(text)
    if heatmaps:
        write_heatmaps(grids, heatmaps)
        print(f"Heatmaps: {options.figures}", file=sys.stderr)  # Standard output holds the table alone.


def _place_for_figures(folder: Path, comparison: Comparison) -> OwnFiles:
    from conceptlight.runs.data_folders import refuse_inside_data  # It imports torch, which takes seconds.

    for group in comparison.groups:
        refuse_inside_data(config_of(group.runs[0].path), [folder], str(folder), "--figures")
    return place_for_heatmaps(folder, "--figures")


def _make_parser() -> ArgumentParser:
    def path(text: str) -> Path:
        return Path(text).expanduser()

    parser = ArgumentParser(
        prog="conceptlight compare",
        usage="%(prog)s RUN [RUN ...] [--format FORMAT] [--out FILE] [--figures DIR] [--metrics NAME ...]",
        description="Average the runs that differ only in their seeds, and give each model's change against QPM, or "
        "for DOT-CBM against the probe.",
        allow_abbrev=False,
    )
    parser.add_argument("runs", nargs="+", type=path, metavar="RUN", help="A run folder, or a folder of them.")
    parser.add_argument("--format", choices=list(FORMATS), help="By default text, or what the name in --out ends in.")
    parser.add_argument("--out", type=path, metavar="FILE", help="Write the tables here instead of printing them.")
    parser.add_argument("--figures", type=path, metavar="DIR", help="Draw the K by m heatmaps into this folder.")
    parser.add_argument(
        "--metrics",
        nargs="+",
        metavar="NAME",
        help=f"As in metrics.json, without the model, or `all`. By default {', '.join(USUAL_METRICS)}; in CSV, all.",
    )
    return parser
