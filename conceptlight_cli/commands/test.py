"""The `test` command, and what `validate` shares with it."""

import json
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout

from conceptlight_cli.options.finished_run import run_parser
from conceptlight_pipelines.launch.signals import Signals
from conceptlight_pipelines.new_data.evaluating import Split, evaluate
from conceptlight_pipelines.runs.opened_run import OpenedRun


def run(args: Sequence[str], signals: Signals) -> None:
    run_on("test", "test", args)


def run_on(split: Split, command: str, args: Sequence[str]) -> None:
    description = f"Evaluate a finished run on {split} images, with its stored calibration. It writes nothing."
    parser = run_parser(command, description, "[--data.root DIR] [--all] [--json]")
    parser.add_argument("--all", action="store_true", help="Of other data, use the images of every split.")
    parser.add_argument("--json", action="store_true", help="Print the metrics as JSON, keyed as in metrics.json.")
    parser.add_argument("--calibration", type=int, metavar="N", help="0 for that of fit. By default the latest.")
    chosen, options = parser.parse_known_args(args)
    opened = OpenedRun(chosen.run_dir.expanduser(), options, chosen.trust_config)
    with redirect_stdout(sys.stderr if chosen.json else sys.stdout):
        result = evaluate(opened, split, every=chosen.all, calibration=chosen.calibration)
    print(json.dumps(result.metrics, indent=2) if chosen.json else f"\n{result.summary}")
