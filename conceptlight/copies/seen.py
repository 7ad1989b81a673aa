"""What a model keeps of the images that it was trained or calibrated on, to know them again."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.numpy import load_file
from torch import Tensor

from conceptlight.arrays import Array
from conceptlight.copies.prints import PRINT
from conceptlight.errors import InputError

TRAINED_FILE = "trained.safetensors"


@dataclass(frozen=True, eq=False)
class Seen:
    """Neither shows an image.

    Attributes:
        marks: The `marks_of` the resized pixels, which know exactly these.
        prints: Of `PRINT`, which know copies too. What was stored in format 1 has none.
    """

    marks: Array
    prints: Array | None

    def tensors(self) -> dict[str, Tensor]:
        """Sorted, so that they do not tell an image's class."""
        assert self.prints is not None
        rows = np.unique(np.ascontiguousarray(self.prints).view(np.uint8).reshape(-1, PRINT.itemsize), axis=0)
        return {"marks": torch.tensor(np.sort(self.marks)), "prints": torch.tensor(rows)}

    @classmethod
    def read(cls, file: Path) -> Self:
        try:
            arrays: Mapping[str, Array] = load_file(file)
            return cls(arrays["marks"], arrays["prints"].view(PRINT)[:, 0] if "prints" in arrays else None)
        except (OSError, KeyError, ValueError, SafetensorError) as error:
            raise InputError(f"{file} is missing or damaged. Copy it from its run again.") from error
