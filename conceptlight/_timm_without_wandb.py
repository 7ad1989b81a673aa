"""Import this before timm, which imports W&B wherever it is installed, for a helper of its own training script."""

import sys
from importlib import import_module
from typing import Any


class _OnFirstUse:
    def __getattr__(self, name: str) -> Any:
        return getattr(import_module("wandb"), name)


if "wandb" not in sys.modules and "timm" not in sys.modules:
    sys.modules["wandb"] = None  # type: ignore[assignment]  # This makes its import fail, which timm allows for.
    try:
        import_module("timm.utils.summary").wandb = _OnFirstUse()  # type: ignore[attr-defined]
    finally:
        del sys.modules["wandb"]
