"""Which device a tensor is on.

The answer is a label on its storage. So views, `detach` and parameters are on the device of their source, as real ones
are, and to torch's kernels and autograd every tensor is an ordinary one.
"""

import torch
from torch import Tensor

CPU = torch.device("cpu")


def device_of_storage(storage):
    return getattr(storage, "pretend_device", CPU)


def device_of(tensor):
    return device_of_storage(tensor.untyped_storage()) if torch._C._has_storage(tensor) else CPU


def place_storage(storage, device):
    storage.pretend_device = device
    return storage


def place(value, device):
    """Label every tensor in `value`, without copying it."""
    for tensor in tensors_in(value):
        place_storage(tensor.untyped_storage(), device)
    return value


def tensors_in(value):
    if isinstance(value, Tensor):
        return [value]
    return [tensor for part in value for tensor in tensors_in(part)] if isinstance(value, list | tuple) else []
