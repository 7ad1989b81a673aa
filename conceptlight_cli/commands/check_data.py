"""The `check-data` command: read the data as `fit` would, and say what is there and what is wrong."""

import glob
import json
import logging
import sys
from argparse import ArgumentParser
from collections.abc import Sequence
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

from conceptlight.errors import InputError
from conceptlight.io.own_files import OwnFiles
from conceptlight.io.text_table import text_table
from conceptlight.runs.data_folders import refuse_file_inside_data
from conceptlight_cli.options.config import parse_config
from conceptlight_pipelines.checking_data import check_data
from conceptlight_pipelines.config.reading import Config
from conceptlight_pipelines.launch.signals import Signals
from datamodules.catalog import Catalog, Split
from datamodules.checks.problems import Problem

log = logging.getLogger("conceptlight")

_SPLITS: tuple[Split, ...] = ("train", "validation", "calibration", "test")


def run(args: Sequence[str], signals: Signals) -> int:
    """Returns 1 if `fit` would stop at one of the problems."""
    config, chosen = parse_config(args, "check-data", "Count and check the images that fit would use.", _add_options)
    preview = _place_for_preview(chosen.preview.expanduser(), config) if chosen.preview else None
    with redirect_stdout(sys.stderr):  # Standard output holds the report alone.
        catalog, found = check_data(config.settings)
    print(json.dumps(_as_json(catalog, found), indent=2) if chosen.json else _as_text(catalog, found))
    if preview and catalog.samples:
        from conceptlight_pipelines.reporting.preview import draw_preview  # matplotlib is slow to import.

        with preview.guarding():
            draw_preview(config.settings.data, chosen.preview.expanduser())
        print(f"Preview: {chosen.preview}", file=sys.stderr if chosen.json else sys.stdout)
    return int(any(problem.fatal for problem in found))


def _place_for_preview(path: Path, config: Config) -> OwnFiles:
    if path.suffix.lower() != ".png":
        raise InputError(f"--preview writes a PNG file, so {path} must end in .png.")
    refuse_file_inside_data(config.stored, path, "a --preview")
    own = OwnFiles(path.parent, "preview", [glob.escape(path.name)], "or pass another --preview")
    own.refuse_to_lose()
    return own


def _add_options(parser: ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="Print the report as JSON.")
    parser.add_argument(
        "--preview",
        type=Path,
        nargs="?",
        const=Path("preview.png"),
        help="Draw some images as the model will see them, in this PNG file or else in preview.png.",
    )


def _as_json(catalog: Catalog, found: Sequence[Problem]) -> dict[str, Any]:
    counts = {split: catalog.counts(split).tolist() for split in _SPLITS}
    return {
        "reading": catalog.reading,
        "classes": catalog.class_names,
        **{split: sum(each) for split, each in counts.items()},
        "per_class": {
            name: {split: each[label] for split, each in counts.items()}
            for label, name in enumerate(catalog.class_names)
        },
        "problems": [
            {"kind": each.kind, "fatal": each.fatal, "message": each.message(None), "items": list(each.items)}
            for each in found
        ],
    }


def _as_text(catalog: Catalog, found: Sequence[Problem]) -> str:
    counts = {split: each for split in _SPLITS if (each := catalog.counts(split)).any() or split != "validation"}
    rows = [["", *counts]]
    rows += [[name, *(f"{each[i]:,}" for each in counts.values())] for i, name in enumerate(catalog.class_names)]
    rows += [[f"{len(catalog.class_names):,} classes", *(f"{each.sum():,}" for each in counts.values())]]
    lines = [*[catalog.reading, ""] * bool(catalog.reading), text_table(rows), ""] if catalog.samples else []
    for problem in found:
        lines.append(f"{'error' if problem.fatal else 'warning'}: {problem.as_list()}")
    stops = any(problem.fatal for problem in found)
    verdict = (
        "fit cannot run on this data." if stops else "fit can use this data." if found else "No problem was found."
    )
    return "\n".join([*lines, verdict]).encode(errors="backslashreplace").decode()
