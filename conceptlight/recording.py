"""One pass over the training images that gives all that a splitter needs."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from conceptlight import distributed, inference
from conceptlight.arrays import Array
from conceptlight.models.codes import recording_codes
from conceptlight.row_file import write_rows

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
    labels, features = inference.joined(answers)
    inference.require_finite(features)
    return Recorded(np.array(max(distributed.gather(widths), key=len)), labels.numpy(), features.numpy())
