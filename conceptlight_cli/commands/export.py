"""The `export` command."""

import json
import logging
import warnings
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from conceptlight.errors import InputError, require_share
from conceptlight.io.own_files import OwnFiles, sha256
from conceptlight.runs.run_state import config_of
from conceptlight_cli.options import stored_model as model_options
from conceptlight_pipelines.launch.signals import Signals

log = logging.getLogger("conceptlight")

_USUAL_ALPHAS = (0.2, 0.1, 0.05, 0.02, 0.01)
_FILES = ("model.onnx", "export.json", "predict.py")
# The digests of predict.py as version 0.1 wrote it, with the line ends of Unix and of Windows.
_UNRECORDED_PROGRAMS = (
    "3f780613a7215466dcb72eafeeaef5a10fb5741ec66f3b52ef4bc208b10184f4",
    "9f35a754b7dc2634b6888c632bd9e33117a230f5308c0c4d0a2e4c46f1c037ba",
)


def run(args: Sequence[str], signals: Signals) -> int:
    description = "Write the model as ONNX, with its preprocessing, names and thresholds, and a program that uses them."
    parser = model_options.model_parser("export", description, "[--out DIR] [--alpha A ...]")
    parser.add_argument("--out", type=Path, metavar="DIR", help="By default RUN/export.")
    parser.add_argument(
        "--alpha", type=float, nargs="+", default=[], help="Thresholds beside 0.2, 0.1, 0.05, 0.02, 0.01."
    )
    model_options.add_unfamiliar_rate(parser)
    model_options.add_model_choice(parser)
    options = parser.parse_args(args)
    for alpha in options.alpha:
        require_share({"--alpha": alpha})

    from conceptlight.conformal.calibration import TooFewImagesWarning
    from conceptlight.runs.data_folders import refuse_inside_data
    from conceptlight.serving import onnx_export
    from conceptlight.serving.hub import is_on_the_hub
    from conceptlight.serving.model_folder import fetch_model, read_model, run_around
    from conceptlight.serving.prediction_sets import Thresholds

    path = options.run_dir.expanduser()
    if is_on_the_hub(path) and not options.out:
        raise InputError(f"{path} is no folder, so it is taken for a name on the Hub. Say where it goes with --out.")
    model = read_model(fetch_model(path), trust_code=options.trust_config, calibration=options.calibration)
    model, folder = model.as_model(options.model or model.name), (options.out or path / "export").expanduser()
    if options.out:
        refuse_inside_data(config_of(run_around(fetch_model(path))), [folder], str(folder), "an --out")
    own = OwnFiles(folder, "export", _FILES, "or pass another --out")
    _adopt_unrecorded(own)
    own.refuse_to_lose()
    with model_options.telling_of_too_few_images():
        for alpha in options.alpha:
            Thresholds(model).of("thr", alpha, class_conditional=False)
    # Nobody asked for the usual alphas, so too few images for one is no news.
    with own.guarding(), warnings.catch_warnings(action="ignore", category=TooFewImagesWarning):
        difference = onnx_export.export(
            model, folder, sorted({*_USUAL_ALPHAS, *options.alpha}, reverse=True), options.unfamiliar_rate
        )
    log.info("Wrote model.onnx, export.json and predict.py to %s", folder)
    if not difference <= onnx_export.TOLERANCE:
        log.warning("onnxruntime differs from torch by %.2g on trial images. Check it on yours before use.", difference)
        return 1
    log.info("onnxruntime agrees with torch within %.1g. Try: python %s photo.jpg", difference, folder / "predict.py")
    return 0


def _adopt_unrecorded(own: OwnFiles) -> None:
    """An export of version 0.1. Only its program can be known to be unedited."""
    graph, description, program = (own.folder / name for name in _FILES)
    with suppress(OSError, json.JSONDecodeError, UnicodeDecodeError, TypeError):
        if not own.has_record and "conceptlight_version" in json.loads(description.read_bytes()):
            is_ours = graph.is_file() and _is_from_torch(graph)
            own.adopt([description, *[graph] * is_ours])
    if sha256(program) in _UNRECORDED_PROGRAMS:
        own.adopt([program], is_certain=True)


def _is_from_torch(graph: Path) -> bool:
    """An ONNX file begins with the name of the program that made it."""
    with graph.open("rb") as file:
        return b"pytorch" in file.read(32)
