"""The `fit` command."""

import warnings
from collections.abc import Sequence

from conceptlight.conformal.calibration import TooFewImagesWarning
from conceptlight_pipelines.config.parsing import Config
from conceptlight_pipelines.fitting import Fit
from conceptlight_pipelines.launch import console
from conceptlight_pipelines.launch.signals import Signals


def run(args: Sequence[str], signals: Signals) -> None:
    console.quieten_libraries()
    warnings.filterwarnings("ignore", category=TooFewImagesWarning)  # `_check_sizes` says it once, before training.
    Fit(Config(args, "fit", "Train, calibrate and evaluate a model."), signals).run()
