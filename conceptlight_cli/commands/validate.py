"""The `validate` command."""

from collections.abc import Sequence

from conceptlight_cli.commands.test import run_on
from conceptlight_pipelines.launch.signals import Signals


def run(args: Sequence[str], signals: Signals) -> None:
    run_on("validation", "validate", args)
