"""What can be wrong with a dataset, and those problems that its list alone shows."""

import logging
import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from conceptlight.arrays import Array
from conceptlight.conformal.calibration import images_needed
from conceptlight.errors import InputError, some_of
from datamodules.catalog import Catalog, Copy, name_of

log = logging.getLogger("conceptlight")

_MOST_NAMED = 20


@dataclass(frozen=True)
class Problem:
    """One kind of thing that is wrong.

    Attributes:
        kind: A fixed name, for programs.
        fatal: Whether `fit` stops at it.
        template: The message, with <items> where those are named.
        items: All the files, classes or groups that it concerns.
    """

    kind: str
    fatal: bool
    template: str
    items: Sequence[str] = ()

    def message(self, most_named: int | None = _MOST_NAMED) -> str:
        named = some_of(self.items, most_named or len(self.items))
        cut = " check-data lists them all." * (len(self.items) > (most_named or len(self.items)))
        return self.template.replace("<items>", named) + cut

    def as_list(self) -> str:
        """With a line for each item."""
        before, has_items, after = self.template.partition(": <items>.")
        if not has_items:
            return self.message(None)
        return "\n  ".join([f"{before}.{after}", *self.items])


def stop_or_warn(problems: Iterable[Problem]) -> None:
    for problem in sorted(problems, key=lambda problem: not problem.fatal):
        if problem.fatal:
            raise InputError(problem.message())
        log.warning("%s", problem.message(5))


def of_the_list(
    catalog: Catalog, calibration_share: float | str, calibration_per_class: int | None
) -> Iterator[Problem]:
    """For a catalog whose splits are made."""
    yield from _of_classes(catalog)
    yield from _of_held_out(catalog, calibration_share, calibration_per_class)
    if shared := in_two_splits(catalog, "group"):
        yield Problem(
            "group_in_two_splits",
            True,
            "These groups have images in two splits: <items>. Move each into one, or put all images in one split, "
            "which is then divided by group. If they are not groups, pass --data.group false.",
            shared,
        )
    if catalog.skipped:
        yield Problem("not_an_image", False, "Skipped, as no image within a class folder: <items>.", catalog.skipped)
    if catalog.unlabelled:
        yield of_unlabelled(catalog.unlabelled)
    if catalog.unused_tables:
        template = "These tables are not used: <items>. To look for no table, pass --data.labels false."
        yield Problem("unused_table", False, template, [each.removesuffix(".") for each in catalog.unused_tables])
    if catalog.unreadable:
        template = f"data.skip_unreadable leaves out {len(catalog.unreadable):,} images: <items>."
        yield Problem("skipped_unreadable", False, template, catalog.unreadable)


def of_unlabelled(paths: Sequence[str]) -> Problem:
    folders = Counter(path.rpartition(os.sep)[0] or "." for path in paths)
    items = paths if len(paths) < 4 else [f"{count:,} in {folder}" for folder, count in folders.items()]
    return Problem(
        "unlabelled", False, f"Left out {len(paths):,} images that have no label or no split: <items>.", items
    )


def none_is_readable(unreadable: Sequence[str]) -> Problem:
    """They then share a cause, and skipping them is no remedy."""
    if "No such file" in unreadable[0]:
        cause = "Check data.root, and that the drive or the archive that holds them is there."
    elif "pages" in unreadable[0]:
        cause = "Save each page, or the one that counts, as a file of its own."
    else:
        cause = "If they came by Git, run git lfs pull. Otherwise copy or download them again."
    template = f"None of the {len(unreadable):,} images can be read. The first is <items>. {cause}"
    return Problem("unreadable", True, template, unreadable[:1])


def of_leaks(catalog: Catalog, is_mended: bool) -> Iterator[Problem]:
    """The copies. Unless the split `is_mended`, it is an official or an old one, which nothing was taken out of."""
    if is_mended:
        leaked = [each for each in catalog.copies if each.sample.split == "left_out" and len(set(each.given)) > 1]
        template = "{} of images in another split, and left out of validation, calibration and test: <items>."
    else:
        leaked = crossing(catalog)
        template = "{} of images in another split. The split is kept as it is, so figures may look too good: <items>."
    if leaked:
        yield Problem("image_in_two_splits", False, template.format(_are_copies(leaked)), _pairs(leaked))
    if is_mended and (rest := [each for each in catalog.copies if _repeats_within_a_split(each)]):
        n_left_out = sum(each.sample.split == "left_out" for each in rest)
        template = (
            f"{_are_copies(rest)} of others. Copies train with their originals, or else are left out ({n_left_out:,}), "
            "so that a held-out photo counts once: <items>."
        )
        yield Problem("copies", False, template, _pairs(rest))
    if torn := [each for each in catalog.copies if each.sample.label != each.original.label]:
        template = "The same image is in two classes: <items>. Keep it in one."
        yield Problem("image_in_two_classes", False, template, _pairs(torn))
    if not is_mended and (shared := in_two_splits(catalog, "subject")):
        template = "The run's split divides these groups, so figures may look too good: <items>. Start a new run."
        yield Problem("group_in_two_splits", False, template, shared)


def crossing(catalog: Catalog) -> list[Copy]:
    """The copies that are in use, and in another split than their original."""
    return [each for each in catalog.copies if each.sample.split not in ("left_out", each.original.split)]


def _repeats_within_a_split(copy: Copy) -> bool:
    """A copy within the user's own training split does no harm."""
    return copy.given[0] == copy.given[1] and (copy.given[0] == "undealt" or copy.sample.split == "left_out")


def _are_copies(copies: Sequence[Copy]) -> str:
    return "1 image is a copy" if len(copies) == 1 else f"{len(copies):,} images are copies"


def _pairs(copies: Sequence[Copy]) -> list[str]:
    return [" = ".join(f"{name_of(one)} ({one.split.replace('_', ' ')})" for one in each[1::-1]) for each in copies]


def of_alpha(catalog: Catalog, alpha: float) -> Iterator[Problem]:
    if 0 < (n_calibration := len(catalog.of("calibration"))) < images_needed(alpha):
        yield Problem(
            "too_few_to_calibrate",
            False,
            f"conformal.alpha {alpha} needs {images_needed(alpha)} calibration images and there are {n_calibration}, "
            "so every prediction set will hold every class. Calibrate on more images (data.calibration_share), or "
            "raise conformal.alpha.",
        )


def _of_classes(catalog: Catalog) -> Iterator[Problem]:
    if len(catalog.class_names) < 2:
        yield Problem(
            "one_class",
            True,
            "The data has only one class (<items>), and a classifier needs two or more. "
            "Point data.root at the folder that holds all the class folders, or widen data.classes.",
            catalog.class_names,
        )
    if untrained := _names(catalog, catalog.counts("train") == 0):
        yield Problem(
            "class_missing_from_train",
            True,
            "These classes have no training image: <items>. "
            "Give them the same name in every split, or leave them out with data.classes.",
            untrained,
        )
    if (counts := catalog.counts("validation")).any() and (unseen := _names(catalog, counts == 0)):
        yield Problem(
            "class_missing_from_validation", False, "These classes have no validation image: <items>.", unseen
        )
    spellings = defaultdict(list)
    for name in catalog.class_names:
        spellings[" ".join(name.casefold().replace("_", " ").split())].append(repr(name))
    if alike := [" and ".join(names) for names in spellings.values() if len(names) > 1]:
        template = "These count as different classes: <items>. If they are one, spell them alike."
        yield Problem("similar_class_names", False, template, alike)


def _of_held_out(catalog: Catalog, share: float | str, per_class: int | None) -> Iterator[Problem]:
    counts = catalog.counts("calibration") + catalog.counts("test")
    if per_class is not None and catalog.has_groups():
        template = "data.calibration_per_class would cut through the groups of data.group. Set it to null."
        yield Problem("too_few_to_calibrate", True, template)
    elif per_class is not None and counts.sum() >= 2 and (short := _names(catalog, counts <= per_class)):
        yield Problem(
            "class_too_small",
            True,
            f"data.calibration_per_class is {per_class}, which leaves no test image of: <items>. "
            "Lower it, or set it to null to calibrate on a random share.",
            short,
        )
    elif not (catalog.of("calibration") and catalog.of("test")):
        unit = "group" if catalog.has_groups() else "image"
        copies = f", since {_are_copies(catalog.copies)} of others" * bool(catalog.copies)
        yield Problem(
            "too_few_to_calibrate",
            True,
            f"There are no images to calibrate on: {counts.sum()} are held out of training{copies}, and calibrating "
            f"and testing need one {unit} each at the least. Add {unit}s to the test split, or raise "
            "data.held_out_share." + " If they only look alike, pass --data.copies exact." * bool(copies),
        )
        return
    if unseen := _names(catalog, counts == 0):
        template = "These classes have no held-out image, so metrics and coverage say nothing of them: <items>."
        yield Problem("class_missing_from_test", False, template, unseen)
    enough = 2 if isinstance(share, str) else min(round(1 / share), 3)
    if per_class is None and (small := _names(catalog, (counts > 0) & (counts < enough))):
        yield Problem(
            "class_too_small",
            False,
            f"These classes are too small to calibrate and test, with under {enough} held-out images: <items>. "
            "Their own coverage may be far from the target. Add images.",
            small,
        )


def in_two_splits(catalog: Catalog, kind: Literal["group", "subject"]) -> list[str]:
    """Calibration and test count as one here, since they are always divided by group."""
    splits = defaultdict(set)
    for sample in catalog.samples:
        if (group := getattr(sample, kind)) is not None:
            splits[group].add(sample.split if sample.split in ("train", "validation") else "test")
    return [f"{group} ({' and '.join(sorted(own))})" for group, own in sorted(splits.items()) if len(own) > 1]


def _names(catalog: Catalog, which: Array) -> list[str]:
    return [catalog.class_names[label] for label in np.flatnonzero(which)]
