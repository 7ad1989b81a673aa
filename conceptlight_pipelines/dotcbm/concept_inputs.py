"""What DOT-CBM takes from the data beside the images: the concept set, and the labels and parts of some images."""

import hashlib
import json
import logging
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from conceptlight.arrays import Array
from conceptlight.corrections.standing import Standing
from conceptlight.dotcbm.concept_lists import read_list
from conceptlight.dotcbm.concept_set import ConceptSet, ConceptSetSettings, concept_set, of_the_classes, parts_of
from conceptlight.dotcbm.image_labels import ImageLabels, in_order, labels_in, with_class_means
from conceptlight.dotcbm.table_files import Table, read_table
from conceptlight.errors import InputError, some_of
from conceptlight.parts.marks import Part
from conceptlight.progress import progress_bar
from conceptlight_pipelines.dotcbm.corrected import standing_of, with_marks, without_banned
from conceptlight_pipelines.dotcbm.settings import DOTCBMSettings
from datamodules import ImageFolderDataModule
from datamodules.catalog import Catalog, Sample, Split
from datamodules.custom.image_table import read_image_table
from datamodules.published.cub import IMAGE_ATTRIBUTES, read_image_attributes
from datamodules.published.imagenet import other_names

log = logging.getLogger("conceptlight")

_MOST_MARKED = 200


@dataclass(frozen=True, eq=False)
class ConceptInputs:
    """For one split of the images.

    Attributes:
        concepts: If they are `labelled_by` a model, their values are 0 until it has seen the images.
        own: For the training and the test images, their own concepts [N, M], with NaN for what is unknown.
        keypoints: The parts of the training images that may teach where parts are, by the image's index.
        n_marked: How many of those are to be used.
        test_parts: The visible parts of each test image.
        digest: Of the concepts and their labels, whatever the split.
        standing: What the corrections say of the concepts. The banned ones are left out here.
    """

    concepts: ConceptSet
    own: dict[Split, Array]
    keypoints: dict[int, list[Part]]
    n_marked: int
    test_parts: list[list[Part]]
    digest: str
    standing: Standing

    @classmethod
    def of(cls, settings: DOTCBMSettings, catalog: Catalog) -> Self:
        catalog, corrected = with_marks(catalog, settings.corrected)
        whole, own, digest = _concepts(settings, catalog)
        standing = standing_of(whole, settings.corrected)
        concepts, kept = without_banned(whole, standing, settings.corrected.source)
        own = {split: values[:, kept] for split, values in own.items()}
        keypoints, wanted = _marked_images(settings, catalog, whole), settings.keypoints.images
        n_marked, samples = min(wanted or _MOST_MARKED, len(keypoints)), catalog.of("train")
        added = {index: _parts(samples[index]) for index in corrected if index not in keypoints}
        _refuse_idle_marks(added, whole, settings.corrected.source)
        test_parts = _parts_in(catalog, concepts, log.isEnabledFor(logging.INFO))
        return cls(concepts, own, keypoints | added, n_marked + len(added), test_parts, digest, standing)

    def fingerprints(self) -> dict[str, str]:
        marks = hashlib.sha256(json.dumps([self.keypoints, self.test_parts]).encode()).hexdigest()
        return {"concepts": self.digest, "keypoints": marks}


def _concepts(settings: DOTCBMSettings, catalog: Catalog) -> tuple[ConceptSet, dict[Split, Array], str]:
    given, finds_words = settings.concept_set, settings.grounding.enabled
    path = given.table.expanduser() if given.table else catalog.concept_table
    path = path if path and (given.table or path.exists()) else None
    if path and (names := read_list(path, catalog.class_names)):
        if given.per_image or not settings.grounding.model:
            remedy = "Unset concept_set.per_image." if given.per_image else "Name a SigLIP as grounding.model."
            raise InputError(
                f"{path} lists concepts but no classes, so a model must say which class has which. {remedy}"
            )
        parts, blank = parts_of(names, catalog.parts, given.parts, finds_words), np.zeros((0, len(names)))
        return (listed := ConceptSet(names, blank, parts, settings.grounding.model)), {}, listed.fingerprint()

    table, source = class_table(path, catalog, given)
    if not given.per_image:
        concepts = concept_set(table, source, given, catalog.parts, finds_words=finds_words)
        return concepts, {}, concepts.fingerprint()
    labels = _image_labels(file := given.per_image.expanduser(), settings, catalog)
    digest = hashlib.sha256(ascii((table.concepts, table.values.tolist(), labels.concepts)).encode())
    digest.update(labels.values.tobytes())
    splits = np.array([sample.split for sample in catalog.samples])
    train, test = (labels._replace(values=labels.values[splits == split]) for split in ("train", "test"))
    table = with_class_means(table, train, np.array(catalog.labels("train")), str(file))
    concepts = concept_set(table, source or str(file), given, catalog.parts, finds_words=finds_words)
    return (
        concepts,
        {"train": in_order(train, concepts.names), "test": in_order(test, concepts.names)},
        digest.hexdigest(),
    )


def class_table(path: Path | None, catalog: Catalog, settings: ConceptSetSettings) -> tuple[Table, str]:
    """The user's, or else the dataset's own, and what to call it. With each image's concepts, it may have none."""
    names, every = catalog.class_names, [*catalog.class_names, *catalog.left_out]
    if path:
        others = other_names(every)
        table = read_table(path, [*every, *(name for own in others.values() for name in own)])
        return of_the_classes(table, str(path), names, catalog.left_out, others), str(path)
    if catalog.attributes is not None and len(catalog.attribute_names) == catalog.attributes.shape[1]:
        table, source = Table(names, list(catalog.attribute_names), catalog.attributes), "The dataset's attribute table"
        return of_the_classes(table, source, names), source
    if settings.per_image:
        return Table(names, [], np.zeros((len(names), 0))), ""
    usual = catalog.concept_table
    lack = f"there is no {usual}" if usual else "this dataset has no named attributes"
    raise InputError(
        f"DOT-CBM needs to know which class has which concept, and {lack}. Write a table like this, with a row for "
        f"each class, and {'save it there or ' if usual else ''}name it as --concept_set.table FILE:\n"
        f"  class,red wings,long tail\n  {names[0]},1,0\n  {names[1]},0,1\n"
        "A table of each image's own concepts, as --concept_set.per_image FILE, serves too."
    )


def _image_labels(path: Path, settings: DOTCBMSettings, catalog: Catalog) -> ImageLabels:
    """With a row for each sample."""
    if path.name == IMAGE_ATTRIBUTES:
        return ImageLabels(*read_image_attributes(path, catalog))
    root = (
        settings.data.folder
        if isinstance(settings.data, ImageFolderDataModule)
        else getattr(settings.data, "root", None)
    )
    table = read_image_table(path, "concept_set.per_image", catalog, root and Path(root).expanduser())
    columns = [
        labels_in(heading, cells, lambda row: f"{path}, line {table.lines[row]}")
        for heading, cells in table.columns.items()
    ]
    if not (names := [name for column in columns for name in column.concepts]):
        raise InputError(f"{path} has no column of concepts. Add one for each, with yes and no or with words.")
    values = np.hstack([column.values for column in columns])
    return ImageLabels(names, np.vstack([values, np.full_like(values[:1], np.nan)])[table.row_of])


def _parts_in(catalog: Catalog, concepts: ConceptSet, progress: bool) -> list[list[Part]]:
    """For each test image, the visible parts. If no concept is about a marked part, no file is read."""
    samples = catalog.of("test")
    if catalog.parts.keys().isdisjoint(concepts.parts):
        return [[] for _ in samples]
    return [_parts(sample) for sample in progress_bar("reading parts", samples, show=progress, unit="image")]


def _marked_images(settings: DOTCBMSettings, catalog: Catalog, concepts: ConceptSet) -> dict[int, list[Part]]:
    """Random training images that show a concept's part, by their index, taken from the classes in turn.

    A grounded model gets more than it asks for, and later keeps those that are most worth marking.
    """
    wanted = settings.keypoints.images
    if wanted == 0 or (wanted is None and not getattr(settings.data, "keypoints", None)):
        return {}
    if not catalog.parts:
        raise InputError(
            "keypoints.images needs part labels, and this dataset has none. "
            "Set it to 0 or, for a folder of images, name a file of keypoints as data.keypoints."
        )
    if catalog.parts.keys().isdisjoint(concepts.parts):
        raise InputError(
            f"The keypoints have no effect: no concept's name contains a marked part ({', '.join(catalog.parts)}). "
            "Map concepts to parts in concept_set.parts, or set keypoints.images to 0."
        )
    samples, chosen = catalog.of("train"), {}
    most = max(wanted or 0, _MOST_MARKED) if settings.grounding.enabled else wanted or _MOST_MARKED
    for index in _classes_in_turn(catalog.labels("train"), settings.seed_everything):
        if _shows_any(parts := _parts(samples[index]), concepts.parts):
            chosen[index] = parts
        if len(chosen) == most:
            return chosen
    if not chosen:
        raise InputError(
            "No training image has a marked part that a concept is about, and held-out images cannot teach. "
            "Mark some others too, or set keypoints.images to 0."
        )
    if wanted and len(chosen) < wanted:
        log.warning(
            "keypoints.images is %d, but only %d training images have parts. All are used.", wanted, len(chosen)
        )
    return chosen


def _refuse_idle_marks(marks: dict[int, list[Part]], concepts: ConceptSet, source: str) -> None:
    if idle := sorted({part.name for own in marks.values() for part in own} - {*concepts.parts}):
        raise InputError(
            f"{source} marks {some_of([*map(repr, idle)])}, which no concept's name contains. Use the concepts' own "
            "words, or map concepts to parts in concept_set.parts."
        )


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
