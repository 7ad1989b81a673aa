"""What the commands that work on a finished run share. It imports no Lightning until the run's config is needed."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from conceptlight.errors import InputError
from conceptlight.runs.run_state import RunState, read_state

if TYPE_CHECKING:
    from conceptlight_pipelines.config.parsing import Config

# Whatever the run was trained on.
_ONE_DEVICE = ("--trainer.accelerator=auto", "--trainer.strategy=auto", "--trainer.devices=1", "--trainer.num_nodes=1")


def run_parser(command: str, description: str, usage: str) -> argparse.ArgumentParser:
    """For a command whose other options are `fit`'s."""
    parser = argparse.ArgumentParser(
        prog=f"conceptlight {command}",
        usage=f"%(prog)s --run_dir RUN {usage}",
        description=description,
        epilog="The run's config.yaml gives the settings, and --KEY VALUE changes one as for fit. If it names classes "
        "of your own, pass --trust_config.",
        allow_abbrev=False,
    )
    parser.add_argument("--run_dir", type=Path, required=True, metavar="RUN", help="A folder that fit has finished.")
    return parser


def finished_state(path: Path) -> RunState:
    if not (path / "state.json").is_file():
        raise InputError(f"--run_dir: {path} is not a run folder. Name the one that fit printed in its last line.")
    if not (path / "metrics.json").is_file():
        raise InputError(f"{path} is not finished. Go on with: conceptlight fit --config {path / 'config.yaml'}")
    return read_state(path)


def run_config(path: Path, overrides: Sequence[str], command: str) -> "Config":
    from conceptlight_pipelines.config.parsing import Config
    from conceptlight_pipelines.launch import console

    console.quieten_libraries()
    return Config([f"--config={path / 'config.yaml'}", *_ONE_DEVICE, *overrides], command)
