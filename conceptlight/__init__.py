"""Image classifiers that people can read, with prediction sets that carry a coverage guarantee.

This package is the library: everything in it runs on plain tensors, without Lightning or W&B.
"""

from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING

from conceptlight.errors import InputError

if TYPE_CHECKING:
    from conceptlight import conformal, qp, transport

__all__ = ["InputError", "__version__", "conformal", "qp", "transport"]
__version__ = "0.1.0"


def __getattr__(name: str) -> ModuleType:
    # The subpackages import torch, which takes seconds that `conceptlight --help` should not pay.
    if name in __all__:
        return import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
