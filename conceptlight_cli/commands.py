"""The entry point. Importing Lightning takes seconds, so a command's module is loaded only once it is chosen."""

import sys
from collections.abc import Sequence
from importlib import import_module

from jsonargparse import ArgumentParser

from conceptlight import InputError, __version__
from conceptlight_cli.console import console

_COMMANDS = {"fit": "train, calibrate and evaluate a model; run it again to go on after an interruption"}
_BAD_INPUT = 2
_INTERRUPTED = 130


def main(args: Sequence[str] | None = None) -> int:
    """Run a command, by default the one in `sys.argv`, and return its exit status."""
    args = list(sys.argv[1:] if args is None else args)
    parser = ArgumentParser(
        prog="conceptlight",
        usage="%(prog)s [--help] [--version] COMMAND [OPTION ...]",
        description="Train image classifiers that people can read, with prediction sets of guaranteed coverage.",
        epilog="Start with: conceptlight fit --config demo_qpm.yaml. For a command's options: conceptlight fit --help.",
    )
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    parser.add_argument("command", choices=list(_COMMANDS), help="; ".join(f"{k}: {v}" for k, v in _COMMANDS.items()))
    command = parser.parse_args(args[:1] or ["--help"]).command
    with console():
        try:
            import_module(f"conceptlight_cli.{command}").run(args[1:])
        except InputError as error:
            # An error from a loader's worker comes back with that worker's traceback in front of the message.
            print(f"error: {str(error).rpartition('InputError: ')[2].strip()}", file=sys.stderr)
            return _BAD_INPUT
        except KeyboardInterrupt:
            return _INTERRUPTED
    return 0
