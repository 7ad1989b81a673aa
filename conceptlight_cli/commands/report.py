"""The `report` command: `fit`'s last stage once more."""

from collections.abc import Sequence

from conceptlight_pipelines.launch.signals import Signals
from conceptlight_pipelines.runs.opened_run import finished_state, run_config, run_parser


def run(args: Sequence[str], signals: Signals) -> None:
    description = "Draw a finished run's figures and report.html again, with the results of split. It needs the images."
    options, overrides = run_parser("report", description, "[--data.root DIR]").parse_known_args(args)
    path = options.run_dir.expanduser()
    finished_state(path)
    config = run_config(path, ["--report.draw=true", "--wandb.mode=disabled", *overrides], "report")

    from conceptlight_pipelines.fitting import Fit

    Fit(config, signals, again="report").run()
