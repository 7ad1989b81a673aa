"""The codes of one feature's images, which stay where they are until they are needed."""

import mmap
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from conceptlight.arrays import CPU, Array, ArrayOrTensor
from conceptlight.errors import InputError

_VALUES_AT_ONCE = 1 << 25


@dataclass(frozen=True, eq=False)
class FeatureCodes:
    """The first `width` columns of some `rows` of a matrix, which may be a mapped file. They are read onto `device`."""

    matrix: ArrayOrTensor
    rows: Array
    width: int
    device: torch.device = CPU

    @classmethod
    def of(cls, matrix: ArrayOrTensor, device: torch.device = CPU) -> Self:
        return cls(matrix, np.arange(len(matrix)), matrix.shape[1], device)

    def __len__(self) -> int:
        return len(self.rows)

    def first(self, width: int) -> Self:
        return replace(self, width=width)

    def some(self, places: Array | slice) -> Self:
        return replace(self, rows=self.rows[places])

    def read(self) -> Tensor:
        """[n, width], in the matrix's dtype."""
        values = torch.as_tensor(self.matrix[self.rows, : self.width]).detach().to(self.device)
        if isinstance(self.matrix, np.memmap) and self.matrix.mode == "r" and hasattr(mmap, "MADV_DONTNEED"):
            # The pages stay in the system's cache, but no longer count as this process's memory.
            self.matrix._mmap.madvise(mmap.MADV_DONTNEED)  # type: ignore[attr-defined]
        if values.numel() and not torch.stack(values.aminmax()).isfinite().all():
            raise InputError("codes holds NaN or infinite values.")
        return values

    def chunks(self) -> Iterator[tuple[slice, Tensor]]:
        """A few rows at a time, with their places."""
        step = max(1, _VALUES_AT_ONCE // self.width)
        for start in range(0, len(self), step):
            yield slice(start, start + step), self.some(slice(start, start + step)).read()
