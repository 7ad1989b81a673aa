"""The `split` command."""

import logging
from collections.abc import Sequence

from conceptlight_cli.options.split import SplitOptions
from conceptlight_pipelines.launch.signals import Signals
from conceptlight_pipelines.qpm.more_splitters import try_splitters

log = logging.getLogger("conceptlight")


def run(args: Sequence[str], signals: Signals) -> None:
    options = SplitOptions.parse(args)
    signals.advice = f"The splitters that were done are kept in {options.run.path / 'splits'}"
    log.info("\n%s\n", try_splitters(options.run, options.splitters, options.similarity, options.name))
    log.info("To add them to report.html: conceptlight report --run_dir %s", options.run.path)
