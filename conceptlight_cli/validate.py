"""The `validate` command."""

from collections.abc import Sequence

from conceptlight_cli.evaluating import evaluate
from conceptlight_cli.signals import Signals


def run(args: Sequence[str], signals: Signals) -> None:
    evaluate("validate", "validation", args)
