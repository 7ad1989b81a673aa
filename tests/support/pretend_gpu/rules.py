"""What works on a CPU and fails on a GPU. Each function returns the rule that a call would break, or None."""

from enum import Enum

import torch
from torch.utils.data import get_worker_info

from tests.support.pretend_gpu.placement import CPU, device_of, tensors_in


class Rule(Enum):
    MIXED_DEVICES = "The tensors of one operation must be on one device."
    NUMPY = "NumPy cannot read a device's memory."
    CPU_GENERATOR = "A CPU's generator cannot draw a device's numbers."
    FORKED_WORKER = "A loader's forked worker cannot use the device."
    FLOAT64_ON_MPS = "MPS has no float64."
    BACKGROUND_COPY_ON_MPS = "With non_blocking, MPS may copy from memory that is gone."
    UNSAFE_AUTOCAST = "CUDA refuses binary_cross_entropy under autocast."
    NO_SUCH_DEVICE = "The machine has no such device."
    NCCL_DEVICE = "NCCL takes only tensors on this rank's GPU."
    NCCL_DENSE = "NCCL takes only contiguous tensors."


class BrokenRuleError(RuntimeError):
    """Its message has the rule's name, which survives the way from another rank or from a loader's worker."""


# Their other tensors give only values to copy, or a shape, and may be anywhere.
FOLLOW_THE_FIRST = {"copy_", "new_tensor", "expand_as", "view_as", "reshape_as", "resize_as_", "is_same_size"}
_JOINS = {"stack", "cat", "concat", "concatenate"}


def of_operation(name, args, options, device):
    """For a call that involves a tensor on `device`, or makes one there."""
    if get_worker_info() is not None:
        return Rule.FORKED_WORKER
    if name in ("numpy", "__array__") and not options.get("force"):
        return Rule.NUMPY
    if options.get("generator") is not None:  # No other kind can be made here.
        return Rule.CPU_GENERATOR
    if options.get("non_blocking") and device.type == "mps":
        return Rule.BACKGROUND_COPY_ON_MPS
    if name == "binary_cross_entropy" and device.type == "cuda" and torch.is_autocast_enabled("cuda"):
        return Rule.UNSAFE_AUTOCAST
    return None


def of_operands(name, args, tensors, device):
    """For a call with `tensors`, of which some are on `device` and some are not."""
    if name in FOLLOW_THE_FIRST:
        return None
    if name in ("__getitem__", "__setitem__"):
        return None if _can_index(*args) else Rule.MIXED_DEVICES
    # A single number on the CPU travels with the kernel's arguments, so it can be read but not written.
    is_in_place = name.startswith("__i") or (name.endswith("_") and not name.endswith("__"))
    takes_numbers = name not in _JOINS and not (is_in_place and device_of(tensors[0]) == CPU)
    fits = all(device_of(each) == device or (takes_numbers and _is_cpu_number(each)) for each in tensors)
    return None if fits else Rule.MIXED_DEVICES


def _can_index(indexed, index, value=None):
    """Indices may stay on the CPU. Assigning to a slice is a copy, and so crosses devices. Scattering does not."""
    home = device_of(indexed)
    indices = [each for each in tensors_in(index) if each.ndim]
    scatters = indices or any(isinstance(part, list) for part in (index if isinstance(index, tuple) else [index]))
    values = tensors_in(value) if scatters else []
    return all(device_of(each) in (home, CPU) for each in indices) and all(
        device_of(each) == home or _is_cpu_number(each) for each in values
    )


def _is_cpu_number(tensor):
    return tensor.ndim == 0 and device_of(tensor) == CPU


def of_result(tensor, device):
    return Rule.FLOAT64_ON_MPS if device.type == "mps" and tensor.dtype in (torch.float64, torch.complex128) else None


def of_collective(tensor, device):
    """For a tensor that the rank on `device` gives to NCCL."""
    if device_of(tensor) != device:
        return Rule.NCCL_DEVICE
    is_dense = tensor.is_contiguous() or tensor.is_contiguous(memory_format=torch.channels_last)
    return None if is_dense else Rule.NCCL_DENSE
