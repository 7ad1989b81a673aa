"""The `inspect` command: a local page on which a model is looked at, corrected and refitted."""

import argparse
import logging
import secrets
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from conceptlight.errors import InputError
from conceptlight_cli.options import stored_model as model_options
from conceptlight_pipelines.launch.signals import Signals, Stopped

if TYPE_CHECKING:
    from conceptlight_app.session import Session

log = logging.getLogger("conceptlight")


def run(args: Sequence[str], signals: Signals) -> None:
    chosen, options = parser().parse_known_args(args)
    if bool(chosen.run_dir) == bool(chosen.config):
        raise InputError("Name a finished run as --run_dir or, to mark parts before there is one, a --config.")

    from conceptlight_app import server  # Lightning takes seconds, which --help should not pay.

    token = secrets.token_urlsafe(16)
    with server.listening(chosen.port) as listener:
        session = opened(chosen, options)
        host, port = listener.getsockname()
        log.info("Open http://%s:%d/?token=%s", host, port, token)
        log.info("Edits are saved in %s. Ctrl-C ends the page.", session.file.path)
        try:
            server.server_of(session, token).run([listener])
        except (Stopped, KeyboardInterrupt):  # That is how it is meant to end.
            signals.received = None
        finally:
            for process in session.refits.close():
                log.info("Waiting for a refit to end. Ctrl-C stops that too.")
                process.wait()


def opened(chosen: argparse.Namespace, options: Sequence[str]) -> "Session":
    """With the model and the images loaded, so that any mistake is told before the page opens."""
    from conceptlight.serving.predictor import usable_device
    from conceptlight_app.edits import CorrectionsFile
    from conceptlight_app.session import Session, Start
    from conceptlight_cli.options.config import parse_config
    from conceptlight_pipelines.checking_data import check_data
    from conceptlight_pipelines.refit.earlier import Earlier
    from conceptlight_pipelines.runs.opened_run import OpenedRun
    from datamodules.checks.problems import stop_or_warn

    run_dir, settings = chosen.run_dir and chosen.run_dir.expanduser().absolute(), None
    if run_dir:
        OpenedRun(run_dir, needs_its_report=False)
        stem = Earlier(run_dir).stem
        file = stem.with_name(f"{stem.name}.corrections.yaml")
    else:
        of_fit = [*(f"--config={each}" for each in chosen.config), *options, *["--trust_config"] * chosen.trust_config]
        config, _ = parse_config(of_fit, "inspect")
        stop_or_warn(check_data(settings := config.settings)[1])
        file = Path(f"{config.name}.corrections.yaml")
    file = (chosen.corrections.expanduser() if chosen.corrections else file).absolute()
    if (file.parent / "state.json").exists():
        raise InputError(f"{file} lies in a run's folder, which no edit may touch. Name another file as --corrections.")
    device = usable_device(model_options.device(chosen))
    session = Session(
        CorrectionsFile(file, run_dir), Start(options, chosen.trust_config, chosen.config, settings, device)
    )
    state = session.state()
    if run_dir and state["runs"][-1]["name"] != run_dir.resolve().name:
        log.info("%s has been refitted since, so the page shows %s.", chosen.run_dir, state["runs"][-1]["name"])
    return session


def parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="conceptlight inspect",
        usage="%(prog)s --run_dir RUN [--port N] [--corrections FILE] [--data.root DIR]",
        description="Open a local page to look at a model, correct it and refit it.",
        epilog="--KEY VALUE changes a setting as for fit, also in the refits.",
        allow_abbrev=False,
    )
    parser.add_argument("--run_dir", type=Path, metavar="RUN", help="A folder that fit has finished.")
    parser.add_argument(
        "-c", "--config", action="append", default=[], help="In place of a run: mark parts, then train."
    )
    parser.add_argument("--corrections", type=Path, metavar="FILE", help="By default RUN.corrections.yaml, beside RUN.")
    parser.add_argument("--port", type=int, default=0, metavar="N", help="On 127.0.0.1. By default any that is free.")
    parser.add_argument("--trust_config", action="store_true", help="Import the classes that the run's config names.")
    model_options.add_device(parser)
    return parser
