"""The `sweep` command."""

from argparse import ArgumentParser
from collections.abc import Sequence
from pathlib import Path

from conceptlight_cli.options.config import parse_config
from conceptlight_pipelines.launch.signals import Signals
from conceptlight_pipelines.runs.sweeping import Axes, sweep

_DESCRIPTION = (
    "Run fit for each seed, and on that seed's dense model for each K and m. Then compare the runs. "
    "Each GPU trains one run at a time, unless you set trainer.devices."
)


def run(args: Sequence[str], signals: Signals) -> int:
    """Returns 1 if a fit has failed."""
    config, chosen = parse_config(args, "sweep", _DESCRIPTION, _add_options)
    axes = Axes(chosen.seeds, chosen.n_features, chosen.n_per_class)
    return int(bool(sweep(config, axes, chosen.out, chosen.of_fit, signals)))


def _add_options(parser: ArgumentParser) -> None:
    for name, metavar, text in (
        ("seeds", "SEED", "Each trains a dense model of its own. By default, seed_everything."),
        ("n_features", "K", "The grid's numbers of features. By default, assign.n_features."),
        ("n_per_class", "M", "The grid's numbers of features a class. By default, assign.n_per_class."),
    ):
        parser.add_argument(f"--{name}", type=int, nargs="+", metavar=metavar, help=text)
    parser.add_argument("--out", type=Path, metavar="DIR", help="By default runs/<config name>-sweep-<hash>.")
