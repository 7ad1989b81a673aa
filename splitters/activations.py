"""Table 5's "Activation": each channel's mean value in place of the share of positions that fire."""

from dataclasses import dataclass

import numpy as np
import torch

from conceptlight.concepts import ConceptSplit
from conceptlight.inference import exactly
from conceptlight.models.codes import recording_codes
from conceptlight.study import Images, Training
from splitters.monoqpm import MonoQPMSplitter


@dataclass(frozen=True, kw_only=True)
class ActivationSplitter(MonoQPMSplitter):
    """In a command it makes one pass over the training images. `split` takes the mean activations as its codes."""

    _needs_images = True

    def _split_run(self, training: Training, images: Images) -> ConceptSplit:
        backbone, rows = images.qpm.backbone, []
        with exactly(images.device), recording_codes(backbone, values=True) as blocks:
            for pixels, _ in images.batches("train", np.arange(len(training.labels))):
                backbone(pixels)
                rows.append(torch.cat(blocks, dim=1).cpu())
                blocks.clear()
        return self.split(torch.cat(rows), training.layer_widths, *training.answers)
