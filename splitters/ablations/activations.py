"""Table 5's "Activation": each channel's mean value in place of the share of positions that fire."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
from torch import Tensor

from conceptlight.encoders.base import IMAGES_AT_ONCE
from conceptlight.inference import exactly
from conceptlight.io.files import require_disk
from conceptlight.io.row_file import open_rows, write_rows_alone
from conceptlight.models.adapter import AdaptedEncoder
from conceptlight.models.codes import recording_codes
from conceptlight.qpm.concepts import ConceptSplit
from conceptlight.qpm.study import Images, Training
from splitters.monoqpm import MonoQPMSplitter


@dataclass(frozen=True, kw_only=True)
class ActivationSplitter(MonoQPMSplitter):
    """In a command it makes one pass over the training images. `split` takes the mean activations as its codes.

    The means are over the whole image, also for a QPM on parts.
    """

    reads_run_images = True

    def split_from_run(self, training: Training, images: Images) -> ConceptSplit:
        backbone = images.qpm.backbone
        network = backbone.encoder if isinstance(backbone, AdaptedEncoder) else backbone
        widths: list[int] = []

        def values(blocks: list[Tensor]) -> Iterator[Tensor]:
            for pixels, _ in images.batches("train", np.arange(len(training.labels))):
                for some in pixels.split(IMAGES_AT_ONCE):  # An encoder would divide more, and call each layer again.
                    network(some)
                    widths[:] = [block.shape[1] for block in blocks]
                    yield torch.cat(blocks, dim=1)
                    blocks.clear()

        with TemporaryDirectory(prefix="conceptlight-activations-", ignore_cleanup_errors=True) as folder:
            require_disk(Path(folder), 4 * training.codes.size, "file of activations", "Name another folder as TMPDIR.")
            with exactly(images.device), recording_codes(network, values=True) as blocks:
                write_rows_alone(path := Path(folder, "values.npy"), values(blocks))
            return self.split(open_rows(path), widths, *training.answers)
