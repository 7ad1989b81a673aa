"""Image classifiers that people can read, with prediction sets that carry a coverage guarantee.

This package is the library. All of it but `fit` runs on plain tensors, without Lightning or W&B.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from conceptlight.errors import InputError
from conceptlight.runs.fit import Run, fit

if TYPE_CHECKING:
    from conceptlight import concept_sets, conformal, qp, transport
    from conceptlight.serving.explanation import Explanation
    from conceptlight.serving.predictor import Prediction, Predictor, load

__all__ = [
    "Explanation",
    "InputError",
    "Prediction",
    "Predictor",
    "Run",
    "__version__",
    "concept_sets",
    "conformal",
    "fit",
    "load",
    "qp",
    "transport",
]
__version__ = "0.1.0"


def __getattr__(name: str) -> Any:
    # The subpackages import torch, which takes seconds that `conceptlight --help` should not pay.
    if name in ("Explanation", "Prediction", "Predictor", "load"):
        return getattr(import_module(f"{__name__}.serving.predictor"), name)
    if name in __all__:
        return import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
