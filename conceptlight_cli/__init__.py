"""The command line: arguments in, text out. The work is done by `conceptlight_pipelines` and `conceptlight`."""

from conceptlight_cli.entry import main

__all__ = ["main"]
