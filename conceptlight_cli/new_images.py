"""A stored model's features of labelled images that may not be its run's own."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import torch
from torch import Tensor

from conceptlight import inference
from conceptlight.arrays import Array
from conceptlight.errors import InputError, did_you_mean, some_of
from conceptlight.images import marks_of, pixel_key
from conceptlight.model_folder import StoredModel
from conceptlight.progress import progress_bar
from datamodules import ImageDataModule, file_checks, problems
from datamodules.catalog import Catalog, Sample, file_of
from datamodules.loading import EvaluationImages

log = logging.getLogger("conceptlight")


@dataclass(frozen=True, eq=False)
class Looked:
    """`marks` are digests of the resized pixels, so a copy is known under any name."""

    samples: list[Sample]
    features: Tensor
    labels: Tensor
    marks: Array

    def without(self, unwanted: Array, why: str, remedy: str) -> Self:
        """`why` completes "images that ..."."""
        if unwanted.all():
            raise InputError(f"These are all images that {why}. {remedy}")
        if unwanted.any():
            files = (file_of(self.samples[row]) for row in np.flatnonzero(unwanted))
            names = [Path(file.location).name for file in files if file]
            log.warning("Left out %d images that %s%s.", unwanted.sum(), why, f": {some_of(names, 3)}" * bool(names))
        rows = np.flatnonzero(~unwanted)
        return type(self)([self.samples[row] for row in rows], self.features[rows], self.labels[rows], self.marks[rows])


def relabelled(samples: Sequence[Sample], catalog: Catalog, model: StoredModel, *, strict: bool) -> list[Sample]:
    """With the model's labels. Unless `strict`, classes that it does not know are left out."""
    labels = {name: label for label, name in enumerate(model.class_names)}
    known = [sample for sample in samples if catalog.class_names[sample.label] in labels]
    unknown = sorted({catalog.class_names[sample.label] for sample in samples} - labels.keys())
    if unknown and (strict or not known):
        hint = did_you_mean(unknown[0], labels) or f" Its classes are {some_of(model.class_names, 3)}."
        raise InputError(
            f"The model knows no class {some_of([*map(repr, unknown)], 3)}.{hint} Rename or remove those images."
        )
    if unknown:
        count = len(samples) - len(known)
        log.warning("Left out %d images of classes that the model does not know: %s.", count, some_of(unknown))
    if any(file.box for file in catalog.files()) != model.preprocessing.box_crops:
        log.warning("Either these images or the model's are cropped to their object. Crop both alike.")
    return [sample._replace(label=labels[catalog.class_names[sample.label]]) for sample in known]


def look_at(samples: list[Sample], model: StoredModel, data: ImageDataModule, device: torch.device) -> Looked:
    as_one_split = Catalog(model.class_names, [sample._replace(split="test") for sample in samples])
    problems.stop_or_warn(file_checks.of_the_files(as_one_split, thorough=False))
    images, features, keys = EvaluationImages(samples, model.preprocessing), [], list[bytes]()
    model.network.to(device)
    with inference.exactly(device):
        for pixels, _ in progress_bar("images", data.loader(images, device, data.batch_size), unit="batch"):
            features.append(model.look(pixels.to(device))[0].cpu())
            keys += map(pixel_key, pixels)
    model.network.cpu()
    return Looked(samples, torch.cat(features), images.labels, marks_of(keys))
