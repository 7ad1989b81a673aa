"""The `fit` command."""

from collections.abc import Sequence

from conceptlight_cli.options.config import parse_config
from conceptlight_pipelines.fitting import Fit
from conceptlight_pipelines.launch.signals import Signals


def run(args: Sequence[str], signals: Signals) -> None:
    config, _ = parse_config(args, "fit", "Train, calibrate and evaluate a model.")
    Fit(config, signals).run()
