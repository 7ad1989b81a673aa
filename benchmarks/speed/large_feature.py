"""One feature of ImageNet's size, from a file: 100 classes and 100,000 images. The file takes 4.5 GB."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch

from benchmarks.speed.codes import RESNET_50, planted_codes
from benchmarks.speed.measuring import DEVICE, Row, measure
from benchmarks.speed.splitting import concepts_of
from splitters import MonoQPMSplitter

_CLASSES, _CONCEPTS = 100, 4


def rows() -> Iterator[Row]:
    # Each class also has a feature of its own, which is not split.
    assignment, groups = np.hstack([np.ones((_CLASSES, 1)), np.eye(_CLASSES)]) > 0, np.arange(_CLASSES) % _CONCEPTS
    planted, smaller = {tuple(np.flatnonzero(groups == group).tolist()) for group in range(_CONCEPTS)}, None
    for n_images in (10_000, 100_000):
        labels = np.arange(n_images) % _CLASSES
        with TemporaryDirectory() as folder:
            with (path := Path(folder, "codes")).open("wb") as file:
                file.writelines(chunk.data for chunk in planted_codes(labels, groups))
            codes = np.memmap(path, np.float16, "r", shape=(n_images, sum(RESNET_50)))
            features = torch.as_tensor(assignment[labels], dtype=torch.float32, device=DEVICE)
            ours = measure(partial(MonoQPMSplitter().split, codes, RESNET_50, labels, features, assignment))
        detail, n_found = ours.result.details[0], len(concepts_of(ours.result)[0] & planted)
        width, n_components = sum(RESNET_50[: detail.depth + 1]), detail.ratios[detail.depth]
        what = f"Splitting a feature of {n_images:,} images, by {n_components:,} components of {width:,} values"
        growth = f", {ours.seconds / smaller:.1f} times as long" if smaller else ""
        result = f"{ours.seconds / 60:.1f} min{growth}. Finds {n_found} of {_CONCEPTS} planted concepts"
        yield Row(what, "A tenth of the images" if smaller else "", result, ours.peak)
        smaller = ours.seconds
