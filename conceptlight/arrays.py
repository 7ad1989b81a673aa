"""Small array helpers. Public functions take NumPy arrays and tensors alike, and convert and check them here."""

from typing import Any, TypeAlias

import numpy as np
import torch
from numpy.typing import DTypeLike, NDArray

from conceptlight.errors import InputError

Array: TypeAlias = NDArray[Any]
ArrayOrTensor: TypeAlias = Array | torch.Tensor

CPU = torch.device("cpu")


def device_of(*arrays: ArrayOrTensor) -> torch.device:
    """The CUDA device that any of them is on, or else the CPU. Other accelerators lack float64."""
    return next((each.device for each in arrays if isinstance(each, torch.Tensor) and each.is_cuda), CPU)


def sent_to(device: torch.device, batch: Any) -> Any:
    """A tensor or a tuple of tokens. Only CUDA may copy in the background: MPS can then read memory that is gone."""
    return batch.to(device, non_blocking=device.type == "cuda")


def is_on_host(tensor: torch.Tensor) -> bool:
    """Whether Python can read its values without waiting for a device."""
    return tensor.device.type == "cpu"


def to_numpy(values: ArrayOrTensor, dtype: DTypeLike | None = None) -> Array:
    if isinstance(values, torch.Tensor):
        values = (values.float() if values.dtype == torch.bfloat16 else values).numpy(force=True)
    return np.asarray(values, dtype=dtype)


def checked(name: str, values: ArrayOrTensor, shape: tuple[int | None, ...], dtype: DTypeLike | None = None) -> Array:
    """`values` as a finite array of `shape`, where None admits any length."""
    array = to_numpy(values, dtype)
    check_shape(name, array, shape)
    # The extremes show any NaN or infinity without a temporary array of the input's size.
    if array.size and not np.isfinite([array.min(), array.max()]).all():
        raise InputError(f"{name} holds NaN or infinite values.")
    return array


def check_shape(name: str, array: ArrayOrTensor, shape: tuple[int | None, ...]) -> None:
    if array.ndim != len(shape) or any(n not in (None, found) for n, found in zip(shape, array.shape, strict=True)):
        expected = ", ".join("any" if n is None else str(n) for n in shape)
        raise InputError(f"{name} must have shape [{expected}], not {list(array.shape)}.")


def checked_labels(name: str, values: ArrayOrTensor, n_images: int, n_classes: int) -> Array:
    """`values` as [n_images] class indices."""
    labels = checked(name, values, (n_images,))
    indices = labels.astype(np.int64)
    if np.any((indices != labels) | (indices < 0) | (indices >= n_classes)):
        raise InputError(f"{name} must be whole numbers from 0 to {n_classes - 1}.")
    return indices


def row_cosines(matrix: Array) -> Array:
    """[n, n] for a matrix of n rows. A row of zeros has cosine 0 with every row."""
    norms = np.linalg.norm(matrix, axis=1, keepdims=True)
    directions = matrix / np.where(norms > 0, norms, 1)
    return directions @ directions.T
