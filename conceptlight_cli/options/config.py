"""The options of the commands that take a config: `--config FILE` and `--KEY VALUE`."""

import argparse
from collections.abc import Callable, Sequence
from typing import Any

from conceptlight_pipelines.config.reading import Config, read_config
from conceptlight_pipelines.config.sources import from_file
from conceptlight_pipelines.launch import console


def parse_config(
    args: Sequence[str], command: str, description: str = "", add_options: Callable[[Any], None] = lambda parser: None
) -> tuple[Config, argparse.Namespace]:
    """With the values of the command's own options, and the rest of `args` as `of_fit`."""
    console.quieten_libraries()
    add_options(own := argparse.ArgumentParser(f"conceptlight {command}", add_help=False, allow_abbrev=False))
    chosen, of_fit = own.parse_known_args(args)
    chosen.of_fit = of_fit
    # The files are set apart, so that an option wins over them wherever it was typed.
    files = argparse.ArgumentParser(own.prog, add_help=False, allow_abbrev=False)
    files.add_argument("-c", "--config", action="append", default=[])
    files.add_argument("--trust_config", action="store_true")
    named, options = files.parse_known_args(of_fit)

    def describe(parser: argparse.ArgumentParser) -> None:
        parser.prog, parser.description = own.prog, description
        parser.usage = "%(prog)s --config CONFIG [--data.root DIR] [--run_dir RUN] [--KEY VALUE ...]"
        parser.epilog = (
            "For a dataset's options: conceptlight fit --data.help ImageFolderDataModule. A run's own config.yaml "
            "may name only conceptlight's classes, unless you pass --trust_config."
        )
        if {"-h", "--help"} & {*options}:
            add_options(parser)

    sources = [source for name in named.config for source in from_file(name)]
    return read_config(sources, (), options, trusts_code=named.trust_config, describe=describe), chosen
