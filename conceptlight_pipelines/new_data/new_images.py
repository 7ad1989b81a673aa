"""A stored model's features of labelled images that may not be its run's own."""

import copy
import logging
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from conceptlight import inference
from conceptlight.arrays import Array
from conceptlight.copies.search import Originals
from conceptlight.copies.seen import Seen
from conceptlight.errors import InputError, did_you_mean, some_of
from conceptlight.io.images import marks_of, pixel_key
from conceptlight.progress import progress_bar
from conceptlight.serving.model_folder import StoredModel
from conceptlight_pipelines.launch import console
from datamodules import Columns, ImageDataModule, ImageFolderDataModule
from datamodules.catalog import Catalog, Sample, file_of, on_scale
from datamodules.checks import depths, file_checks, problems
from datamodules.loaders.loading import EvaluationImages

log = logging.getLogger("conceptlight")

_LEAST_LEFT_A_COPY = 0.25


@dataclass(frozen=True, eq=False)
class Looked:
    """Of N images. `marks` are digests of the resized pixels, and `data` lists them."""

    samples: list[Sample]
    data: ImageDataModule
    features: Tensor
    labels: Tensor
    distances: Tensor | None
    marks: Array

    @property
    def seen(self) -> Seen:
        return Seen(self.marks, self.data.prints(self.samples))

    def without_seen(self, seen: Sequence[Seen], why: str, remedy: str) -> Self:
        """Without those images and their copies. `why` completes "images that ..."."""
        is_same = np.isin(self.marks, np.concatenate([each.marks for each in seen]))
        is_copy, prints = np.zeros_like(is_same), [each.prints for each in seen if each.prints is not None]
        if prints and (others := np.flatnonzero(~is_same)).size:
            found = self.data.listing.scan.originals_among(
                Originals(np.concatenate(prints)), np.take(self._rows, others).tolist()
            )
            is_copy[others] = [bool(each) for each in found]
        # A few copies in a hundred go unrecognised. Where little else is left, those are likely to be what is.
        if 0 < (n_left := np.sum(~is_same & ~is_copy)) < _LEAST_LEFT_A_COPY * is_copy.sum():
            raise InputError(f"All but {n_left} of these are images that {why}, or copies of those. {remedy}")
        return self._without(is_same | is_copy, why + ", or copies of those" * bool(is_copy.any()), remedy)

    def without_groups(self, groups: Collection[str]) -> Self:
        """A model knows its training patients, and not only their images."""
        is_known = np.array([(sample.group or sample.subject) in groups for sample in self.samples])
        remedy = "Use other groups' images or, if these only share their numbers, pass --data.group false."
        return self._without(is_known, "are of groups, such as patients, that the model was trained on", remedy)

    def each_once(self) -> Self:
        """Of the files of one photo, the largest."""
        sets, order = (
            self.data.copy_sets.sets[self._rows],
            np.argsort(-1.0 * self.data.listing.scan.areas[self._rows], kind="stable"),
        )
        is_first = np.ones(len(order), bool)
        for alike in (sets, self.marks):
            is_first &= np.isin(np.arange(len(order)), order[np.unique(alike[order], return_index=True)[1]])
        return self._without(~is_first, "are copies of others", "")

    @property
    def _rows(self) -> list[int]:
        return [sample.row for sample in self.samples]

    def _without(self, unwanted: Array, why: str, remedy: str) -> Self:
        if unwanted.all():
            raise InputError(f"These are all images that {why}. {remedy}")
        if unwanted.any():
            files = (file_of(self.samples[row]) for row in np.flatnonzero(unwanted))
            names = [Path(file.location).name for file in files if file]
            log.warning("Left out %d images that %s%s.", unwanted.sum(), why, f": {some_of(names, 3)}" * bool(names))
        rows = np.flatnonzero(~unwanted)
        samples, distances = (
            [self.samples[row] for row in rows],
            None if self.distances is None else self.distances[rows],
        )
        return type(self)(samples, self.data, self.features[rows], self.labels[rows], distances, self.marks[rows])


def read_like_the_run(data: ImageDataModule, model: StoredModel, runs: Mapping[str, Any]) -> None:
    """List the images. `runs` are the run's keys under data, which count where they can be applied to these images."""
    data.known_classes = model.class_names
    if isinstance(data, ImageFolderDataModule):
        own = data.columns, data.splits
        if data.columns == Columns():
            data.columns = Columns(**runs.get("columns") or {})
        data.splits = data.splits or runs.get("splits")
        if (data.columns, data.splits) != own:
            try:
                with console.silently():
                    _ = copy.copy(data).listing
            except InputError:
                data.columns, data.splits = own
    _grouped_like_the_run(data, runs.get("group"))
    if unlabelled := data.listing.catalog.unlabelled:
        log.warning("%s", problems.of_unlabelled(unlabelled).message(3))


def _grouped_like_the_run(data: ImageDataModule, group: Any) -> None:
    own = getattr(data, "group", False)
    if group is not None and own is None:
        setattr(data, "group", group)  # noqa: B010 (only some datasets have one)
        with suppress(InputError), console.silently():
            _ = data.listing
            return
        setattr(data, "group", None)  # noqa: B010
    with console.silently():
        _ = data.listing
    if group and own is None:
        log.warning("The run's data.group %r finds no groups here, so its training groups cannot be left out.", group)


def relabelled(samples: Sequence[Sample], catalog: Catalog, model: StoredModel, *, strict: bool) -> list[Sample]:
    """With the model's labels. Unless `strict`, classes that it does not know are left out."""
    labels = {name: label for label, name in enumerate(model.class_names)}
    # Format 1 kept a table's 1.0, which is now read as 1.
    labels = {name.removesuffix(".0"): label for name, label in labels.items()} | labels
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
    """At some of `data`'s images."""
    problems.stop_or_warn(file_checks.of_the_files(samples, scan := data.listing.scan))
    if extents := scan.extents():
        problems.stop_or_warn(depths.off_the_scale(samples, extents, model.preprocessing.pixel_ranges, "Convert them."))
    samples = [each._replace(picture=on_scale(each.picture, model.preprocessing.pixel_ranges)) for each in samples]
    images, features, distances, keys = EvaluationImages(samples, model.preprocessing), [], [], list[bytes]()
    model.modules().to(device)
    with inference.exactly(device):
        for pixels, _ in progress_bar("images", data.loader(images, device, data.images_at_once(device)), unit="batch"):
            look = model.look(pixels.to(device))
            features.append(look.features.cpu())
            distances += [] if look.distances is None else [look.distances.cpu()]
            keys += map(pixel_key, pixels)
    model.modules().cpu()
    measured = torch.cat(distances) if distances else None
    return Looked(samples, data, torch.cat(features), images.labels, measured, marks_of(keys))
