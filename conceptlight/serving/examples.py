"""`RUN/examples/`: training images of each concept. They lie outside `model/`, so sharing a model shares no image."""

import logging
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from safetensors import SafetensorError
from safetensors.numpy import load_file
from torch import Tensor

from conceptlight.arrays import Array
from conceptlight.io.files import replacing, write_tensors
from conceptlight.serving.model_folder import Concept, run_around

log = logging.getLogger("conceptlight")

PER_CONCEPT = 3
_SIDE = 128
_AT_ONCE = 16
_INDEX = "index.safetensors"


@dataclass(frozen=True, eq=False)
class Example:
    file: Path
    class_name: str
    heatmap: Array


def write_examples(
    folder: Path,
    concepts: Sequence[Concept],
    features: Array,
    labels: Array,
    open_image: Callable[[int], Image.Image],
    maps_of: Callable[[list[int]], Tensor],
) -> None:
    """From the training images' `features` [N, K]. `maps_of` gives [n, K, rows, columns] for some of those rows."""
    pairs = sorted({(row, each.feature) for each in concepts for row in _strongest(each, features, labels)})
    rows, maps = sorted({row for row, _ in pairs}), []
    for start in range(0, len(rows), _AT_ONCE):
        some = rows[start : start + _AT_ONCE]
        for row, own in zip(some, maps_of(some).cpu(), strict=True):
            maps.append(own[[feature for other, feature in pairs if other == row]].half())
            (thumbnail := open_image(row).copy()).thumbnail((_SIDE, _SIDE))
            with replacing(folder / f"{row}.jpg") as temporary:
                thumbnail.save(temporary, "jpeg", quality=85)
    if pairs:
        chosen, of = np.array(pairs).T
        index = {"rows": chosen, "features": of, "labels": labels[chosen], "values": features[chosen, of]}
        write_tensors(folder / _INDEX, {"maps": torch.cat(maps)} | {k: torch.tensor(v) for k, v in index.items()})


def _strongest(concept: Concept, features: Array, labels: Array) -> list[int]:
    """Of as many of its classes as there is room for, since what those share is the concept."""
    rows = np.flatnonzero(np.isin(labels, concept.classes))
    rows = rows[np.argsort(-features[rows, concept.feature], kind="stable")]
    best_of_class = rows[np.sort(np.unique(labels[rows], return_index=True)[1])]
    return list(dict.fromkeys([*best_of_class[:PER_CONCEPT].tolist(), *rows[:PER_CONCEPT].tolist()]))[:PER_CONCEPT]


class Examples:
    """Those of the run that a model's folder lies in, if it lies in one."""

    def __init__(self, model_folder: Path) -> None:
        run = run_around(model_folder)
        self._folder = run / "examples" if run else None

    def of(self, feature: int, classes: Collection[int], class_names: Sequence[str]) -> list[Example]:
        if not (self._folder and (index := self._index)):
            return []
        places = np.flatnonzero((index["features"] == feature) & np.isin(index["labels"], list(classes)))
        return [
            Example(file, class_names[index["labels"][place]], index["maps"][place].astype(np.float32))
            for place in places[np.argsort(-index["values"][places], kind="stable")][:PER_CONCEPT]
            if (file := self._folder / f"{int(index['rows'][place])}.jpg").is_file()
        ]

    @cached_property
    def _index(self) -> dict[str, Array]:
        assert self._folder is not None
        try:
            return load_file(self._folder / _INDEX)
        except (OSError, SafetensorError):
            log.warning("%s is missing or damaged, so no training examples are shown.", self._folder / _INDEX)
            return {}
