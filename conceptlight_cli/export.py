"""The `export` command."""

import logging
import warnings
from collections.abc import Sequence
from pathlib import Path

from conceptlight.errors import InputError, require_share
from conceptlight_cli import model_options
from conceptlight_cli.signals import Signals

log = logging.getLogger("conceptlight")

_USUAL_ALPHAS = (0.2, 0.1, 0.05, 0.01)


def run(args: Sequence[str], signals: Signals) -> int:
    description = "Write the model as ONNX, with its preprocessing, names and thresholds, and a program that uses them."
    parser = model_options.model_parser("export", description, "[--out DIR] [--alpha A ...]")
    parser.add_argument("--out", type=Path, metavar="DIR", help="By default RUN/export.")
    parser.add_argument("--alpha", type=float, nargs="+", default=[], help="Thresholds beside 0.2, 0.1, 0.05 and 0.01.")
    model_options.add_unfamiliar_rate(parser)
    model_options.add_model_choice(parser)
    options = parser.parse_args(args)
    for alpha in options.alpha:
        require_share({"--alpha": alpha})

    from conceptlight import onnx_export
    from conceptlight.conformal.calibration import TooFewImagesWarning
    from conceptlight.model_folder import find_model, read_model
    from conceptlight.prediction_sets import Thresholds

    path = options.run_dir.expanduser()
    model = read_model(find_model(path), trust_code=options.trust_config, calibration=options.calibration)
    model, folder = model.as_model(options.model or model.name), (options.out or path / "export").expanduser()
    if (folder / "predict.py").exists() and not (folder / "export.json").exists():
        raise InputError(f"--out: {folder} has a predict.py that is not from an export. Name another folder.")
    with model_options.telling_of_too_few_images():
        for alpha in options.alpha:
            Thresholds(model).of("thr", alpha, class_conditional=False)
    with warnings.catch_warnings(action="ignore", category=TooFewImagesWarning):  # Nobody asked for the usual ones.
        difference = onnx_export.export(
            model, folder, sorted({*_USUAL_ALPHAS, *options.alpha}, reverse=True), options.unfamiliar_rate
        )
    log.info("Wrote model.onnx, export.json and predict.py to %s", folder)
    if not difference <= onnx_export.TOLERANCE:
        log.warning("onnxruntime differs from torch by %.2g on trial images. Check it on yours before use.", difference)
        return 1
    log.info("onnxruntime agrees with torch within %.1g. Try: python %s photo.jpg", difference, folder / "predict.py")
    return 0
