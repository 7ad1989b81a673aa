"""The `concepts` command."""

from collections.abc import Sequence

from conceptlight_cli.options.concepts import parse_request
from conceptlight_pipelines.dotcbm.writing_concepts import write_concepts
from conceptlight_pipelines.launch.signals import Signals


def run(args: Sequence[str], signals: Signals) -> None:
    write_concepts(parse_request(args))
