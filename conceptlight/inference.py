"""Passes over a split in eval mode and fp32, with every image counted once however many ranks share the work.

A loader given to these functions yields this rank's `distributed.share` of the split, in order.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeAlias, cast

import torch
from torch import Tensor, nn

from conceptlight import distributed
from conceptlight.arrays import sent_to
from conceptlight.encoders.base import Tokens
from conceptlight.errors import DivergedError, InputError
from conceptlight.models.backbone import in_eval_mode
from conceptlight.models.linear import Output
from conceptlight.progress import progress_bar

Batches: TypeAlias = Iterable[tuple[Any, Tensor]]
"""Of images, or of what a model takes in their place, with labels."""


@dataclass(frozen=True)
class Predictions:
    """A model's answers on a whole split, on the CPU."""

    logits: Tensor
    """[N, C]"""
    features: Tensor
    """[N, F]"""
    labels: Tensor
    """[N]"""
    diversity: Tensor
    """[N]: SID@5, or NaN for a model without such maps."""


def predict(model: nn.Module, batches: Batches, progress: str | None = None) -> Predictions:
    """Run `model` over a split that is not empty. Every rank receives all of the result."""
    rows = []
    with evaluating(model):
        for images, labels in on_device_of(model, batches, progress):
            output = model(images)
            rows.append(copied(output.logits, output.features, labels, _diversity(model, output)))
    predictions = Predictions(*joined(rows))
    require_finite(predictions.logits)
    return predictions


def features(model: nn.Module, batches: Batches, progress: str | None = None) -> Iterator[Tensor]:
    """This rank's features [B, F], a batch at a time."""
    with evaluating(model):
        for images, _ in on_device_of(model, batches, progress):
            require_finite(found := model(images).features)
            yield found


def copied(*columns: Tensor) -> list[Tensor]:
    """To the CPU. A tensor from a loader's worker holds a file descriptor for as long as it lives."""
    return [column.to("cpu", copy=True) for column in columns]


def joined(rows: list[list[Tensor]]) -> list[Tensor]:
    """Each column of every rank's batches, whole, on every rank."""
    everyones = [row for part in distributed.gather(rows) for row in part]
    if not everyones:
        raise InputError("A loader gives no image. If it is an iterator, it may be used up.")
    return [torch.cat(column) for column in zip(*everyones, strict=True)]


def require_finite(outputs: Tensor) -> None:
    if not outputs.isfinite().all():
        raise DivergedError("Training has diverged: the model's outputs are not finite. Lower this stage's lr.")


def _diversity(model: nn.Module, output: Output) -> Tensor:
    if measure := getattr(model, "diversity", None):
        return measure(output)
    return torch.full((len(output.logits),), torch.nan)


def cls_tokens(batches: Batches, progress: str | None = None) -> Iterator[Tensor]:
    """[B, D] from each batch of `Tokens`."""
    return (tokens.cls.float() for tokens, _ in _shown(batches, progress))


def embeddings(model: nn.Module, batches: Batches, progress: str | None = None) -> Iterator[tuple[Tensor, Tensor]]:
    """This rank's share of what `StoredModel.look` measures distances in, with the labels."""
    with evaluating(model):
        for images, labels in on_device_of(model, batches, progress):
            found = images.cls if isinstance(images, Tokens) else cast(Any, model).with_embeddings(images)[1]
            yield found.to("cpu", torch.float32, copy=True), labels.clone()


def on_device_of(model: nn.Module, batches: Batches, progress: str | None) -> Batches:
    device = next(model.parameters()).device
    for images, labels in _shown(batches, progress):
        yield sent_to(device, images), labels


def _shown(batches: Batches, progress: str | None) -> Batches:
    return progress_bar(progress or "", batches, show=progress is not None and distributed.rank() == 0, unit="batch")


@contextmanager
def evaluating(model: nn.Module) -> Iterator[None]:
    """Every rank must enter this together."""
    distributed.adopt_first_ranks_buffers(model)
    with in_eval_mode(model), exactly(next(model.parameters()).device):
        yield


@contextmanager
def exactly(device: torch.device) -> Iterator[None]:
    """The coverage guarantee needs calibration and prediction to see one function, whatever precision trained it."""
    backends = torch.backends.cudnn.conv, torch.backends.cuda.matmul  # type: ignore[attr-defined]
    rounding = [each for each in backends if device.type == "cuda" and each.fp32_precision == "tf32"]
    for each in rounding:
        each.fp32_precision = "ieee"
    try:
        with torch.no_grad(), torch.autocast(device.type, enabled=False):
            yield
    finally:
        for each in rounding:
            each.fp32_precision = "tf32"
