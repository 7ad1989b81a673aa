"""The command line: parsing, the order of stages, and the run folder."""

from conceptlight_cli.commands import main

__all__ = ["main"]
