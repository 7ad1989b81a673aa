"""The entry point. Importing Lightning takes seconds, so a command's module is loaded only once it is chosen."""

import os
import signal
import sys
from collections.abc import Sequence

from jsonargparse import ArgumentParser

from conceptlight import InputError, __version__
from conceptlight.io.plugins import refuse_hidden_packages
from conceptlight_cli.importing import imported
from conceptlight_pipelines.launch.console import BAD_INPUT, console, error_line
from conceptlight_pipelines.launch.signals import Signals

_BROKEN_PIPE = 141
_COMMANDS = {
    "fit": "train, calibrate and evaluate a model; run it again to go on after an interruption",
    "check-data": "count the images of each class and split, and list what is wrong with them",
    "prepare": "download the data and weights that a config needs, for nodes with no network",
    "predict": "give images a label and a prediction set",
    "explain": "show why an image gets its label, and why not the runner-up",
    "review": "list suspect labels, unfamiliar images, copies and mistakes, by file name",
    "inspect": "open a local page to look at a model, correct it and refit it",
    "calibrate": "calibrate a model on new labelled images",
    "export": "write a model as ONNX",
    "concepts": "have a language model write DOT-CBM's table of classes and concepts",
    "validate": "evaluate a finished run on the validation images of its own or of other data",
    "test": "evaluate a finished run on the test images of its own or of other data",
    "split": "try other splitters on a finished QPM run, without training",
    "report": "draw a finished run's figures and report.html again",
    "compare": "one table over runs, with the mean and spread over seeds",
    "sweep": "fit several seeds, and a grid of QPM sizes for each",
}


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
    with console(), Signals() as signals:
        try:
            return _run(command, args[1:], signals)
        except BaseException as error:
            # Whatever is raised after a signal comes of it, such as the death of a loader's worker.
            if signals.received or isinstance(error, KeyboardInterrupt):
                number = signals.received or signal.SIGINT
                if all(os.environ.get(name, "0") == "0" for name in ("RANK", "LOCAL_RANK", "SLURM_PROCID")):
                    signals.farewell(number)
                return 128 + number
            if isinstance(error, BrokenPipeError):  # A reader such as `head` has had enough.
                os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
                return _BROKEN_PIPE
            if not isinstance(error, InputError):
                raise
            print(error_line(error), file=sys.stderr)
            return BAD_INPUT


def _run(command: str, args: Sequence[str], signals: Signals) -> int:
    try:
        return imported(f"conceptlight_cli.commands.{command.replace('-', '_')}").run(args, signals) or 0
    except ImportError:
        refuse_hidden_packages()
        raise
