"""`RUN/examples/`: training images of each concept. They lie outside `model/`, so sharing a model shares no image."""

import logging
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from safetensors import SafetensorError
from safetensors.numpy import load_file
from torch import Tensor

from conceptlight.arrays import Array
from conceptlight.io.files import replacing, write_tensors
from conceptlight.report.typical import PRESENT, ByRows, Typical, batches
from conceptlight.serving.model_folder import StoredModel, run_around

log = logging.getLogger("conceptlight")

HAVING, LACKING = 4, 3
"""How many images a concept is shown with."""
LARGEST_SIDE = 448

_INDEX = "index.safetensors"
_NONE = -1


@dataclass(frozen=True, eq=False)
class Example:
    file: Path
    class_name: str
    class_title: str
    """The class's display name."""
    heatmap: Array


def write_examples(
    folder: Path,
    model: StoredModel,
    features: Array,
    labels: Array,
    open_image: Callable[[int], Image.Image],
    maps_of: Callable[[list[int]], Tensor],
    areas_of: ByRows | None = None,
) -> None:
    """From the training images' `features` [N, K]. `maps_of` gives [n, K, rows, columns] for some of those rows."""
    typical = Typical(features, labels, model.typical_values(), model.assignment(), areas_of)
    chosen = set[tuple[int, ...]]()
    for _, feature, classes, _ in model.concept_list():
        if not classes:  # Some images have it, though no class does as a rule.
            having, lacking = _within_classes(features[:, feature], labels)
            chosen.update(
                [*((row, feature, _NONE) for row in having), *((row, feature, labels[row]) for row in lacking)]
            )
            continue
        chosen.update((row, feature, _NONE) for row in typical.having(feature, classes, HAVING))
        chosen.update((row, feature, classes[0]) for row in typical.lacking(feature, classes, LACKING))
    entries = sorted(chosen)
    wanted = {row: [entry[1] for entry in own] for row, own in groupby(entries, key=lambda entry: entry[0])}
    maps = []
    for some in batches(list(wanted)):
        for row, own in zip(some, maps_of(some).cpu(), strict=True):
            maps.append(own[wanted[row]].half())
            with replacing(folder / f"{row}.jpg") as temporary:
                small(open_image(row)).save(temporary, "jpeg", quality=90)
    row, feature, beside = np.array(entries, int).reshape(-1, 3).T
    index = {
        "rows": row,
        "features": feature,
        "beside": beside,
        "labels": labels[row],
        "values": features[row, feature],
    }
    tensors = {key: torch.tensor(values) for key, values in index.items()}
    write_tensors(folder / _INDEX, {"maps": torch.cat(maps) if maps else torch.zeros(0)} | tensors)


def _within_classes(activations: Array, labels: Array) -> tuple[list[int], list[int]]:
    """The rows of images that clearly have a concept, and of images of the same classes that clearly lack it."""
    ranked = np.argsort(-activations, kind="stable")
    having = ranked[activations[ranked] >= PRESENT]
    having = having[: max(len(having) // 2, HAVING)]
    having = having[:: max(len(having) // HAVING, 1)][:HAVING]
    lacking = ranked[(activations[ranked] < PRESENT) & np.isin(labels[ranked], labels[having])]
    return having.tolist(), lacking[len(lacking) // 2 :][:LACKING].tolist()


def small(image: Image.Image) -> Image.Image:
    (copy := image.copy()).thumbnail((LARGEST_SIDE, LARGEST_SIDE))
    return copy


class Examples:
    """Those of the run that a model's folder lies in, if it lies in one."""

    def __init__(self, model_folder: Path, class_names: Sequence[str], display_names: Sequence[str]) -> None:
        self._run = run_around(model_folder)
        self._names = list(zip(class_names, display_names, strict=True))

    def having(self, feature: int, classes: Collection[int]) -> list[Example]:
        """Of the concept that these classes have. With none, of a concept that only single images have."""
        if not (index := self._index):
            return []
        return self._of(feature, (index["beside"] == _NONE) & np.isin(index["labels"], self._or_all(classes)), HAVING)

    def lacking(self, feature: int, classes: Collection[int]) -> list[Example]:
        return self._of(feature, np.isin(self._index["beside"], self._or_all(classes)), LACKING) if self._index else []

    def _or_all(self, classes: Collection[int]) -> list[int]:
        return list(classes or range(len(self._names)))

    def _of(self, feature: int, fits: Array, count: int) -> list[Example]:
        assert self._run is not None
        index, by_class = self._index, dict[int, dict[int, int]]()
        for place in np.flatnonzero(fits & (index["features"] == feature)).tolist():
            by_class.setdefault(int(index["labels"][place]), {})[int(index["rows"][place])] = place
        turns = [(turn, label, *each) for label, own in by_class.items() for turn, each in enumerate(own.items())]
        return [
            Example(file, *self._names[label], index["maps"][place].astype(np.float32))
            for _, label, row, place in sorted(turns)[:count]
            if (file := self._run / "examples" / f"{row}.jpg").is_file()
        ]

    @cached_property
    def _index(self) -> dict[str, Array]:
        if self._run is None:
            return {}
        try:
            index = load_file(path := self._run / "examples" / _INDEX)
        except (OSError, SafetensorError):
            log.warning("%s is missing or damaged, so no training examples are shown.", path)
            return {}
        return {"beside": np.full(len(index["rows"]), _NONE)} | index  # Format 1 has no image that lacks a concept.
