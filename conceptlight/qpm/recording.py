"""One pass over the training images that gives all that a splitter needs."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from conceptlight import distributed, inference
from conceptlight.arrays import Array
from conceptlight.io.row_file import write_rows
from conceptlight.models.codes import recording_codes

BYTES_PER_CODE_VALUE = 2


class Recorded(NamedTuple):
    """As `Splitter.split` takes them."""

    layer_widths: Array
    labels: Array
    features: Array


def record_codes(model: nn.Module, batches: inference.Batches, path: Path, progress: str | None = None) -> Recorded:
    """Write the codes of `model.backbone` to `path`. Every rank receives the rest."""
    answers, widths = list[list[Tensor]](), list[int]()

    def codes(blocks: list[Tensor]) -> Iterator[Tensor]:
        for images, labels in inference.on_device_of(model, batches, progress):
            answers.append(inference.copied(labels, model(images).features))
            widths[:] = [block.shape[1] for block in blocks]
            if blocks:
                yield torch.cat(blocks, dim=1)
            blocks.clear()

    with inference.evaluating(model), recording_codes(model.get_submodule("backbone")) as blocks:
        write_rows(path, codes(blocks))
    return _recorded(max(distributed.gather(widths), key=len), answers)


def keep_codes(
    model: nn.Module,
    batches: inference.Batches,
    codes: Iterable[Tensor],
    layer_widths: Sequence[int],
    path: Path,
    progress: str | None = None,
) -> Recorded:
    """`record_codes` for a frozen encoder, whose `codes` for this rank's images are known."""
    write_rows(path, codes)
    answers = list[list[Tensor]]()
    with inference.evaluating(model):
        for tokens, labels in inference.on_device_of(model, batches, progress):
            answers.append(inference.copied(labels, model(tokens).features))
    return _recorded(layer_widths, answers)


def _recorded(layer_widths: Sequence[int], answers: list[list[Tensor]]) -> Recorded:
    labels, features = inference.joined(answers)
    inference.require_finite(features)
    return Recorded(np.array(layer_widths), labels.numpy(), features.numpy())
