"""Patches that make the device known. None touches conceptlight, so it takes the path that it takes on a real GPU."""

import sys
import warnings
from contextlib import contextmanager
from unittest.mock import patch

import torch
from lightning.fabric.accelerators import cuda as fabric_cuda
from lightning.fabric.accelerators import mps as fabric_mps
from lightning.pytorch.accelerators import cuda as lightning_cuda
from torch.autograd.function import BackwardCFunction

from tests.support.pretend_gpu.placement import CPU, device_of, device_of_storage, place, place_storage

_AMPERE = (8, 0)
"""The first compute capability with bf16."""


def patches(gpu):
    yield from _lightning(gpu)
    if gpu.kind == "cuda":
        yield from _cuda(gpu)
    yield _saving_and_loading(gpu)
    yield _handwritten_backward_passes(gpu)


def _lightning(gpu):
    for module in (fabric_cuda, lightning_cuda):
        yield patch.object(module, "num_cuda_devices", lambda: gpu.count if gpu.kind == "cuda" else 0)
    yield patch.object(fabric_mps.MPSAccelerator, "is_available", staticmethod(lambda: gpu.kind == "mps"))
    yield patch.object(lightning_cuda, "_clear_cuda_memory", lambda: None)


def _cuda(gpu):
    def is_available():
        """Installed libraries hear no: on a yes they would call the driver, or remember it for later tests."""
        caller = sys._getframe(1)
        is_batch_norm = caller.f_globals["__name__"] == "torch.nn.modules._functions"
        return is_batch_norm or "site-packages" not in caller.f_code.co_filename

    yield patch.multiple(
        torch.cuda,
        is_available=is_available,
        is_current_stream_capturing=lambda: False,
        get_device_capability=lambda device=None: _AMPERE,
        is_bf16_supported=lambda including_emulation=True: True,
        current_device=lambda: gpu.current.index,
        set_device=lambda device: setattr(gpu, "current", gpu.resolve(device)),
    )
    yield patch.object(torch.cuda.amp.common, "amp_definitely_not_available", lambda: False)
    yield _without_pinned_memory()


@contextmanager
def _without_pinned_memory():
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "'pin_memory' argument is set as true")
        yield


@contextmanager
def _saving_and_loading(gpu):
    """A pickled tensor remembers its device, and returns to it: in a checkpoint, and on its way to another rank."""

    def location_of(storage):
        return None if (device := device_of_storage(storage)) == CPU else str(device)

    def restore(storage, location):
        return place_storage(storage, gpu.resolve(location)) if location.startswith(gpu.kind) else None

    with patch.object(torch.serialization, "_package_registry", list(torch.serialization._package_registry)):
        torch.serialization.register_package(0, location_of, restore)
        yield


def _handwritten_backward_passes(gpu):
    """Autograd runs without the mode. The `backward` of a `torch.autograd.Function` is Python, and must obey it."""
    original = BackwardCFunction.apply

    def apply(context, *gradients):
        device = next((device_of(each) for each in context.saved_tensors if each is not None), CPU)
        if device == CPU:
            return original(context, *gradients)
        place(gradients, device)
        with gpu:
            return original(context, *gradients)

    return patch.object(BackwardCFunction, "apply", apply)
