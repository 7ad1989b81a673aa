"""The options of the commands that work on a finished run, with its own config."""

import argparse
from pathlib import Path


def run_parser(command: str, description: str, usage: str) -> argparse.ArgumentParser:
    """What it does not know is an option of `fit`."""
    parser = argparse.ArgumentParser(
        prog=f"conceptlight {command}",
        usage=f"%(prog)s --run_dir RUN {usage}",
        description=description,
        epilog="The run's config.yaml gives the settings, and --KEY VALUE changes one as for fit.",
        allow_abbrev=False,
    )
    parser.add_argument("--run_dir", type=Path, required=True, metavar="RUN", help="A folder that fit has finished.")
    parser.add_argument("--trust_config", action="store_true", help="Import the classes that the run's config names.")
    return parser
