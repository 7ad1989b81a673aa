"""A frozen encoder in cheaper arithmetic. Its tokens are a few percent off, so they are for training images alone."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Literal

import torch

from conceptlight.encoders.base import ImageEncoder
from conceptlight.encoders.linear_layers import LEAST_WIDTH, Int8Linear, has_onednn, replace_linear_layers
from conceptlight.errors import InputError
from conceptlight.inference import exactly

Precision = Literal["fp32", "bf16", "int8"]


def usual_precision(encoder: ImageEncoder, has_bf16: bool, trains_in_bf16: bool) -> Precision:
    """Whoever trains in fp32 has chosen exactness, and keeps it. int8 may cost accuracy, so it must be asked for."""
    return "bf16" if has_bf16 and trains_in_bf16 and encoder.width >= LEAST_WIDTH else "fp32"


def check_precision(precision: Precision, device: torch.device) -> None:
    if precision == "int8" and not has_int8(device):
        raise InputError("encode.precision int8 needs a run on an x86 CPU with AVX2. Set it to auto.")


def copy_in(precision: Precision, encoder: ImageEncoder) -> ImageEncoder:
    """It shares the weights, and has hooks and layers of its own. Call it within `computing_in`."""
    other = copy.deepcopy(encoder, {id(each): each for each in encoder.parameters()})
    if precision == "int8":
        replace_linear_layers(other.blocks, Int8Linear)
    return other


@contextmanager
def computing_in(precision: Precision, device: torch.device) -> Iterator[None]:
    with exactly(device), torch.autocast(device.type, torch.bfloat16) if precision == "bf16" else nullcontext():
        yield


def has_int8(device: torch.device) -> bool:
    return device.type == "cpu" and has_onednn()
