"""A refit's images: each in the split that it had, and with its corrections."""

import logging
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import TypeVar

import numpy as np

from conceptlight.arrays import Array
from conceptlight.corrections.rounds import Round
from conceptlight.corrections.standing import class_names
from conceptlight.errors import InputError, did_you_mean, some_of
from conceptlight.io.pixel_ranges import NO_RANGES, WHOLE_RANGES
from conceptlight.io.text import tidy_name
from conceptlight.parts.marks import Point
from conceptlight.report.words import counted
from conceptlight.runs.run_files import TEST_IMAGES_SEEN
from conceptlight.runs.run_state import read_state
from conceptlight.serving.name_tables import CLASSES, Names
from conceptlight_pipelines.refit.earlier import Earlier
from conceptlight_pipelines.refit.plan import Plan
from conceptlight_pipelines.runs.run_split import split_of
from datamodules import ImageDataModule
from datamodules.catalog import Sample
from datamodules.listing import digests_of
from datamodules.redealing import NEW, Redealt, earlier_rows, redealt
from datamodules.stored_split import AS_LISTED, EXCLUDED, SPLIT_FILE, SPLITS, StoredSplit

log = logging.getLogger("conceptlight")

T = TypeVar("T")

_OF_THE_DEAL = ("calibration_share", "calibration_per_class", "validation_share", "held_out_share", "seed")


class CorrectedImages:
    """`data` as a plan wants it."""

    def __init__(self, plan: Plan, data: ImageDataModule) -> None:
        self.plan, self.data, self.source = plan, data, plan.source
        self._changes_are_guided = False

    @property
    def is_guided_by_test(self) -> bool:
        """By the corrections, or by what `new_split` has found changed in the images themselves."""
        return self.plan.is_guided_by_test or self._changes_are_guided

    def new_split(self, likely: Iterable[Path] = ()) -> StoredSplit:
        """If the plan refits no run, the first of the `likely` runs that had most of these images gives its split."""
        if self.plan.earlier:
            return self._corrected(self._as_in(self.plan.earlier))
        fresh = self.data.new_split()
        for run in likely:
            theirs = StoredSplit.read(run / SPLIT_FILE)
            n_same = np.sum(earlier_rows(replace(theirs, paths=None), fresh) != NEW)
            if 2 * n_same >= len(theirs.keys) and theirs.is_mended and not (found := self._kept(theirs, fresh)).moved:
                self._note_changes(run, theirs, found, (run / TEST_IMAGES_SEEN).exists())
                return self._corrected(found.split)
        return self._corrected(fresh)

    def check(self) -> None:
        """What can be told before any file is read. Images that are gone are named here, once."""
        self.class_names()
        gone = [typed for typed in _images_in(self.plan.rounds) if self._sample(typed) is None]
        if gone:
            log.warning(
                "%s: these images are gone, so their corrections are not applied: %s.", self.source, some_of(gone)
            )
        self._relabelled()
        if taken_back := self.plan.taken_back():
            log.warning(
                "%s takes back corrections of the run that it refits: %s.", self.source, some_of(taken_back, 10)
            )

    def class_names(self) -> dict[str, str]:
        catalog = self.data.listing.catalog
        return class_names(
            self.plan.rounds, {*catalog.class_names, *catalog.left_out, *self._named_before}, self.source
        )

    def inherited_class_names(self) -> Names:
        """Those in the earlier run's own table."""
        return Names(self.plan.earlier.own_names.classes) if self.plan.earlier else Names()

    def keypoints(self) -> dict[int, Mapping[str, Point]]:
        """By the image's row in the listing."""
        return self._by_row(lambda each: each.keypoints)

    def rows_in_earlier(self, samples: Sequence[Sample]) -> Array:
        """Of each of these, its place among the earlier run's training images, or `NEW`."""
        theirs, ours = self._earlier_split, self.data.split
        trained = theirs.splits == SPLITS.index("train")
        trained &= True if theirs.corrected is None else theirs.corrected != EXCLUDED
        places = np.append(np.where(trained, trained.cumsum() - 1, NEW), NEW)
        in_listing = places[earlier_rows(theirs, ours)][np.argsort(ours.rows_in(self.data.listing))]
        return in_listing[[each.row for each in samples]]

    def _as_in(self, earlier: Earlier) -> StoredSplit:
        theirs = self._earlier_split
        found = self._kept(theirs, self.data.new_split())
        if not np.any(found.earlier_rows != NEW):
            raise InputError(f"{earlier.path} had none of these images, so this is no refit of it. Check data.root.")
        if spoilt := [self.data.path_of(each) for each, was in found.moved if was in ("train", "validation")]:
            raise InputError(
                f"{earlier.path} learnt from images that are now in another split: {some_of(spoilt, 3)}. "
                "Move them back, or fit a new run that refits none."
            )
        self._note_changes(earlier.path, theirs, found, any(each.test_images_seen for each in self.plan.rounds))
        settings = earlier.state.settings
        if idle := [key for key in _OF_THE_DEAL if settings.get(f"data.{key}") != getattr(self.data, key, None)]:
            log.warning("A refit keeps every image's split, so data.%s acts only on new images.", ", data.".join(idle))
        return found.split

    def _note_changes(self, run: Path, theirs: StoredSplit, found: Redealt, was_seen: bool) -> None:
        """To delete or relabel a test image is to correct it."""
        is_known = found.earlier_rows != NEW
        is_same = np.isin(np.arange(len(theirs.keys)), found.earlier_rows)
        n_gone = int(np.sum(~is_same))
        if theirs.classes is not None and found.split.classes is not None:
            rows = found.earlier_rows[is_known]
            is_same[rows] = theirs.classes[rows] == found.split.classes[is_known]
        others = {"new": int(np.sum(~is_known)), "gone": n_gone, "moved": len(found.moved)}
        changes = "".join(f"; {count:,} {kind}" for kind, count in others.items() if count)
        n_kept = max(int(is_known.sum()) - len(found.moved), 0)
        log.info("%s keep the splits that they had in %s%s.", counted(n_kept, "image"), run, changes)
        touched = {SPLITS[each] for each in theirs.splits[~is_same]} | {was for _, was in found.moved}
        if "calibration" in touched:
            log.warning("Calibration images are gone or relabelled. If the model's answers chose them, recalibrate.")
        is_changed = bool(touched) or not is_known.all()
        was_guided = read_state(run).is_guided_by_test
        self._changes_are_guided = was_guided or "test" in touched or (was_seen and is_changed)

    def _kept(self, theirs: StoredSplit, fresh: StoredSplit) -> Redealt:
        """On the same scale too, so that the cache still knows the images."""
        if theirs.ranges != WHOLE_RANGES and self.data.pixel_range is None:
            kinds = {kind: own for kind in ("integers", "floats") if (own := getattr(theirs.ranges, kind))}
            fresh = replace(fresh, ranges=replace(fresh.ranges, **kinds))
        return redealt(theirs, fresh, self.data.listing, self.data.copy_sets.sets)

    @cached_property
    def _earlier_split(self) -> StoredSplit:
        """An earlier version stored less of it, or nothing. The rest follows from the images, if they are the same."""
        assert self.plan.earlier is not None
        run, data = self.plan.earlier.path, self.data
        stored = StoredSplit.read(run / SPLIT_FILE) if (run / SPLIT_FILE).exists() else None
        if stored is None or stored.contents is None:
            reader = replace(data)
            reader.wanted_alpha = data.wanted_alpha
            if found := split_of(run, self.plan.earlier.state, reader):
                stored = reader.with_identities(found)
        if stored is None:
            raise InputError(
                f"{run} is from before runs stored their split, and its images have changed. Refit it once on the "
                "images that it had, and then refit that refit."
            )
        data.read_for(NO_RANGES)
        return stored

    def _corrected(self, split: StoredSplit) -> StoredSplit:
        if not _images_in(self.plan.rounds):
            return split
        corrected, keypoints = np.full(len(split.keys), AS_LISTED, np.int32), self.keypoints()
        for row, label in self._relabelled().items():
            corrected[row] = label
        corrected[[*self._by_row(lambda each: dict.fromkeys(each.exclude))]] = EXCLUDED
        for row in [*np.flatnonzero(corrected != AS_LISTED).tolist(), *keypoints]:
            self._refuse_held_out(row, SPLITS[split.splits[row]], row in keypoints)
        self._refuse_replaced(split)
        return replace(split, corrected=corrected)

    def _refuse_held_out(self, row: int, split: str, is_marked: bool) -> None:
        if split in ("calibration", "test") or (is_marked and split != "train"):
            why = (
                "only training images teach" if is_marked else "correcting it would void the guarantee and the figures"
            )
            raise InputError(
                f"{self.source}: {self.data.path_of(self.data.listing.catalog.samples[row])} is not a training image, "
                f"and {why}. Remove its correction. A run's images.csv gives each image's split."
            )

    def _refuse_replaced(self, split: StoredSplit) -> None:
        """A file may have been deleted, and its name given to another."""
        if not self.plan.earlier or (theirs := self._earlier_split).paths is None or theirs.contents is None:
            return
        assert split.paths is not None
        assert split.contents is not None
        had = dict(zip(theirs.paths.tolist(), theirs.contents.tolist(), strict=True))
        for typed in _images_in(self.plan.rounds):
            if sample := self._sample(typed):
                now, was = int(split.contents[sample.row]), had.get(int(split.paths[sample.row]))
                if was != now and (was is not None or typed in self._corrected_before):
                    raise InputError(
                        f"{self.source}: {typed} is no longer the image that was corrected. Remove its correction, "
                        "if need be from a copy of that file, which you pass as --corrections."
                    )

    def _relabelled(self) -> dict[int, int]:
        classes, shown = self.data.listing.catalog.class_names, {v: k for k, v in self.class_names().items()}

        def label_of(typed: str) -> int:
            if len(found := CLASSES.meant(typed, classes) or CLASSES.meant(shown.get(typed, typed), classes)) != 1:
                hint = did_you_mean(typed, classes) or " To add one, give it a folder of images."
                raise InputError(f"{self.source}, relabel: there is no class {typed!r:.80}.{hint}")
            return classes.index(found[0])

        return {row: label_of(typed) for row, typed in self._by_row(lambda each: each.relabel).items()}

    def _by_row(self, entries_of: Callable[[Round], Mapping[str, T]]) -> dict[int, T]:
        entries = (entry for each in self.plan.rounds for entry in entries_of(each).items())
        return {sample.row: value for typed, value in entries if (sample := self._sample(typed))}

    def _sample(self, typed: str) -> Sample | None:
        """None for an image that an earlier run had. One that no run had is a mistake."""
        if sample := self._samples.get(path := self.spelt(typed)):
            return sample
        had = self._earlier_split.paths if self.plan.earlier else None
        if typed in self._corrected_before or (had is not None and digests_of([path])[0] in had):
            return None
        same_name = [each for each in self._samples if each.endswith(f"/{PurePosixPath(path).name}")]
        hint = did_you_mean(path, same_name) or f" Give its path from {self.data.folder}, as review does."
        raise InputError(f"{self.source}: there is no image {typed!r:.300}.{hint}")

    def spelt(self, typed: str) -> str:
        """As `path_of` gives it, also if it is whole, or as Windows writes it."""
        if typed in self._samples:
            return typed
        path = os.path.relpath(typed, self.data.folder) if Path(typed).is_absolute() else typed
        return tidy_name(str(PurePosixPath(path.replace("\\", "/"))))

    @cached_property
    def _samples(self) -> dict[str, Sample]:
        return {self.data.path_of(each): each for each in self.data.listing.catalog.samples}

    @cached_property
    def _corrected_before(self) -> set[str]:
        return set(_images_in(self.plan.earlier.rounds if self.plan.earlier else []))

    @property
    def _named_before(self) -> set[str]:
        """Their classes may be gone since."""
        return {key for each in (self.plan.earlier.rounds if self.plan.earlier else []) for key in each.class_names}


def _images_in(rounds: Sequence[Round]) -> list[str]:
    return list(dict.fromkeys(typed for each in rounds for typed in (*each.relabel, *each.exclude, *each.keypoints)))
