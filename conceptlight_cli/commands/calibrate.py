"""The `calibrate` command."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from conceptlight.serving.model_folder import find_model
from conceptlight.serving.predictor import usable_device
from conceptlight_cli.options import stored_model as model_options
from conceptlight_pipelines.launch import console
from conceptlight_pipelines.launch.signals import Signals
from conceptlight_pipelines.new_data.calibrating import calibrate
from datamodules import Columns, ImageFolderDataModule

log = logging.getLogger("conceptlight")


def run(args: Sequence[str], signals: Signals) -> None:
    description = "Calibrate a model on new labelled images. It uses those from then on, and keeps the old ones."
    parser = model_options.model_parser("calibrate", description, "--data.root DIR")
    parser.add_argument("--data.root", dest="root", type=Path, metavar="DIR", help="Class folders, or a label table.")
    parser.add_argument("--data.labels", dest="labels", metavar="TABLE", help="A table of path and label, or false.")
    for column in ("path", "label", "split"):
        parser.add_argument(f"--data.columns.{column}", dest=column, metavar="COLUMN", help="By default the run's.")
    parser.add_argument(
        "--data.skip_unreadable",
        dest="skip",
        nargs="?",
        const="true",
        choices=("true", "false"),
        help="Leave out damaged images.",
    )
    parser.add_argument("--data.group", dest="group", metavar="COLUMN", help="As for fit. By default the run's.")
    model_options.add_device(parser)
    options = parser.parse_args(args)
    console.quieten_libraries()
    folder, device = find_model(options.run_dir.expanduser()), usable_device(model_options.device(options))
    labels = _or_false(options.labels)
    data = ImageFolderDataModule(
        root=options.root,
        labels=Path(labels) if labels else False if labels is False else None,
        columns=Columns(options.path, options.label, _or_false(options.split)),
        skip_unreadable=options.skip == "true",
        group=_or_false(options.group),
        seed=0,
    )
    number = calibrate(folder, data, device, trusts_code=options.trust_config)
    log.info("This is calibration %d, which is now the default. For that of fit, pass --calibration 0.", number)


def _or_false(option: str | None) -> Literal[False] | str | None:
    return False if str(option).lower() == "false" else option
