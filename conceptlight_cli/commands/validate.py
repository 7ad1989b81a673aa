"""The `validate` command."""

from collections.abc import Sequence

from conceptlight_pipelines.launch.signals import Signals
from conceptlight_pipelines.new_data.evaluating import evaluate


def run(args: Sequence[str], signals: Signals) -> None:
    evaluate("validate", "validation", args)
