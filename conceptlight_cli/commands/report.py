"""The `report` command: `fit`'s last stage once more."""

from collections.abc import Sequence

from conceptlight_cli.options.finished_run import run_parser
from conceptlight_pipelines.launch.signals import Signals
from conceptlight_pipelines.runs.opened_run import OpenedRun


def run(args: Sequence[str], signals: Signals) -> None:
    description = "Draw a finished run's figures and report.html again, with the results of split. It needs the images."
    chosen, options = run_parser("report", description, "[--data.root DIR]").parse_known_args(args)
    overrides = {"report.draw": True, "wandb.mode": "disabled"}
    config = OpenedRun(chosen.run_dir.expanduser(), options, chosen.trust_config, overrides).config

    from conceptlight_pipelines.fitting import Fit  # Lightning takes seconds, which --help should not pay.

    Fit(config, signals, again="report").run()
