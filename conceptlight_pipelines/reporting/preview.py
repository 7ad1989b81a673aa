"""A sheet of images as the model will see them."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

import numpy as np
import torch
from torchvision.transforms.v2.functional import to_pil_image

from conceptlight.errors import InputError
from conceptlight.report import plots
from datamodules import ImageDataModule
from datamodules.catalog import Sample

_MOST_CLASSES = 10
_IMAGES = 3


def draw_preview(data: ImageDataModule, path: Path) -> None:
    """Of classes at even steps through the list. An unreadable image, which the report names, gives way to the next."""
    catalog, augment = data.catalog, data.augmentation.transform(*data.height_and_width)
    preprocessing, n_classes, rows = data.preprocessing, len(catalog.class_names), []

    def readable(samples: list[Sample]) -> Iterator[tuple[torch.Tensor, str]]:
        for sample in samples:
            with suppress(InputError):
                yield preprocessing(sample.picture.open()), sample.split

    for label in np.unique(np.linspace(0, n_classes - 1, _MOST_CLASSES).round().astype(int)):
        own = [sample for sample in catalog.samples if sample.label == label]
        train = list(islice(readable([sample for sample in own if sample.split == "train"]), _IMAGES))
        others = list(islice(readable([sample for sample in own if sample.split != "train"]), _IMAGES))
        shown = [*train, *((augment(image), "augmented") for image, _ in train[:2]), *others]
        rows.append(
            [plots.Panel(f"{catalog.class_names[label]}\n{kind}", to_pil_image(image)) for image, kind in shown]
        )
    if not any(rows):
        raise InputError("--preview: no image can be read, so there is nothing to draw.")
    caption = "{} of {} classes, at {} x {} pixels.".format(len(rows), n_classes, *data.height_and_width)
    plots.save(plots.panel_grid([row for row in rows if row], caption), path)
