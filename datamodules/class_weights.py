"""How much an image of each class counts in the losses."""

from collections.abc import Mapping
from typing import Literal

import numpy as np
import torch

from conceptlight.errors import InputError, did_you_mean
from conceptlight.io.text import tidy_name
from datamodules.catalog import Catalog


def weights_of_classes(catalog: Catalog, setting: Literal["balanced"] | Mapping[str, float]) -> torch.Tensor:
    """[C], scaled so that the training images' mean weight is 1, and the learning rates still hold."""
    counts, names = catalog.counts("train"), catalog.class_names
    if isinstance(setting, str):
        weights = 1 / counts
    else:
        given = {tidy_name(str(name)): weight for name, weight in setting.items()}
        for name, weight in given.items():
            if name not in (*names, *catalog.left_out):
                raise InputError(f"data.class_weights: there is no class {name!r}.{did_you_mean(name, names)}")
            if not 0 < weight < np.inf:
                raise InputError(f"data.class_weights: {name!r} needs a finite weight above 0, not {weight}.")
        weights = np.array([given.get(name, 1.0) for name in names])
    return torch.tensor(weights / np.average(weights, weights=counts)).float()
