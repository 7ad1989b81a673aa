"""What DOT-CBM takes from the data beside the images: the concept set, and the parts of some images."""

import logging
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from conceptlight.dotcbm.concept_set import ConceptSet, ConceptSetSettings, concept_set
from conceptlight.dotcbm.table_files import Table, read_table
from conceptlight.errors import InputError
from conceptlight.parts.marks import Part
from conceptlight.progress import progress_bar
from datamodules.catalog import Catalog, Sample

log = logging.getLogger("conceptlight")


@dataclass(frozen=True, eq=False)
class ConceptInputs:
    """For one split of the images.

    Attributes:
        keypoints: The parts of the training images that teach where parts are, by the image's index.
        test_parts: The visible parts of each test image.
    """

    concepts: ConceptSet
    keypoints: dict[int, list[Part]]
    test_parts: list[list[Part]]

    @classmethod
    def of(cls, settings: ConceptSetSettings, catalog: Catalog, n_keypoint_images: int, seed: int) -> Self:
        concepts = concepts_for(catalog, settings)
        keypoints = keypoint_images(catalog, concepts, n_keypoint_images, seed)
        return cls(concepts, keypoints, parts_in(catalog.of("test"), concepts, log.isEnabledFor(logging.INFO)))


def concepts_for(catalog: Catalog, settings: ConceptSetSettings) -> ConceptSet:
    """From the table that the settings name, or else the dataset's own."""
    path = settings.table.expanduser() if settings.table else catalog.concept_table
    if path and (settings.table or path.exists()):
        table, source = read_table(path, [*catalog.class_names, *catalog.left_out]), str(path)
    elif catalog.attributes is not None and len(catalog.attribute_names) == catalog.attributes.shape[1]:
        table = Table(catalog.class_names, list(catalog.attribute_names), catalog.attributes)
        source = "The dataset's attribute table"
    else:
        first, second = catalog.class_names[:2]
        lack = f"there is no {path}" if path else "this dataset has no named attributes"
        raise InputError(
            f"DOT-CBM needs to know which class has which concept, and {lack}. Write a table like this, with a row for "
            f"each class, and {'save it there or ' if path else ''}name it as --concept_set.table FILE:\n"
            f"  class,red wings,long tail\n  {first},1,0\n  {second},0,1"
        )
    return concept_set(table, source, settings, catalog.class_names, catalog.left_out, catalog.parts)


def parts_in(samples: Sequence[Sample], concepts: ConceptSet, progress: bool) -> list[list[Part]]:
    """For each sample, the visible parts. If no concept is about a part, no file is read."""
    if not any(concepts.parts):
        return [[] for _ in samples]
    return [_parts(sample) for sample in progress_bar("reading parts", samples, show=progress, unit="image")]


def keypoint_images(catalog: Catalog, concepts: ConceptSet, n_images: int, seed: int) -> dict[int, list[Part]]:
    """Random training images that show a concept's part, by their index, taken from the classes in turn."""
    if not n_images:
        return {}
    if not catalog.parts:
        raise InputError(
            "keypoints.images needs part labels, and this dataset has none. "
            "Set it to 0 or, for a folder of images, name a file of keypoints as data.keypoints."
        )
    if not any(concepts.parts):
        raise InputError(
            f"keypoints.images has no effect: no concept's name contains a part ({', '.join(catalog.parts)}). "
            "Map concepts to parts in concept_set.parts."
        )
    samples, chosen = catalog.of("train"), {}
    for index in _classes_in_turn(catalog.labels("train"), seed):
        if _shows_any(parts := _parts(samples[index]), concepts.parts):
            chosen[index] = parts
        if len(chosen) == n_images:
            return chosen
    if not chosen:
        raise InputError("keypoints.images: no training image has a part that a concept is about. Set it to 0.")
    log.warning("keypoints.images is %d, but only %d training images have parts. All are used.", n_images, len(chosen))
    return chosen


def _classes_in_turn(labels: Sequence[int], seed: int) -> list[int]:
    turn, seen = {}, Counter[int]()
    for index in np.random.default_rng(seed).permutation(len(labels)).tolist():
        turn[index] = seen[labels[index]]
        seen[labels[index]] += 1
    return sorted(turn, key=turn.__getitem__)


def _parts(sample: Sample) -> list[Part]:
    return sample.annotation.parts() if sample.annotation else []


def _shows_any(parts: Sequence[Part], names: Collection[str | None]) -> bool:
    return any(part.name in names for part in parts)
