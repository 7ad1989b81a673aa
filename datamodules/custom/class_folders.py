"""The layouts with a folder for each class, perhaps within a folder for each split or with splits inside."""

import os
import re
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import islice
from pathlib import Path

from conceptlight.errors import InputError, some_of
from conceptlight.io.images import has_image_name
from conceptlight.io.limits import require_few_classes
from conceptlight.io.table_rows import SUFFIXES
from conceptlight.io.text import tidy_name
from conceptlight.io.walking import (
    Entry,
    count_folders,
    entries,
    files_under,
    images_under,
    is_folder,
    is_image,
    require_shallow,
)
from datamodules.catalog import Catalog, ImageFile, Sample
from datamodules.custom.masks import is_named_like_a_mask, masks_among
from datamodules.custom.reading_settings import Hints
from datamodules.custom.words import folded, is_storage
from datamodules.splits import SPLIT_NAMES, roles_of

Place = tuple[str, str, Entry]
"""A split, a class, and a folder of such images."""

_HIDDEN = re.compile(r"[/\\][._@]")
_SPLITS = ("train", "val", "test")


class ClassFolders:
    """Finds out how `root` is laid out, and raises if that leaves two readings."""

    def __init__(self, root: Path, hints: Hints) -> None:
        self._hints, self._root = hints, str(root)
        self._folders_in = cache(lambda folder: entries(folder, only=is_folder))
        self._filled_in = cache(lambda folder: [*filter(_has_images, self._classes_in(folder))])
        self._levels = [self._root]  # The folders above the places.
        require_few_classes(count_folders(root), root)
        self._places, self._reading = self._layout(self._inside_wrappers(self._root))
        require_few_classes(len({name for _, name, _ in self._places}), root)

    def catalog(self) -> Catalog:
        of_masks = [folder for level in self._levels for folder in self._mask_folders(level)]
        masks = [path for folder in of_masks for path in images_under(folder)]
        unlabelled, skipped = list[str](), list[str]()
        used = {*self._levels, *(each.path for each in (*of_masks, *(folder for *_, folder in self._places)))}
        for entry in (entry for level in self._levels for entry in entries(level) if entry.path not in used):
            if is_folder(entry) and (images := list(images_under(entry))):
                unlabelled += images
            elif not entry.name.lower().endswith(SUFFIXES):  # Tables are not lost images.
                skipped.append(entry.path)

        labels = {name: label for label, name in enumerate(sorted({name for _, name, _ in self._places}))}
        roles, samples = roles_of({split for split, _, _ in self._places}), []
        for split, name, folder in sorted(self._places, key=lambda place: _SPLITS.index(place[0])):
            images = []
            for entry in files_under(folder):
                (images if is_image(entry) else skipped).append(entry.path)
            masks += sorted(own := masks_among(images, folder.path))
            samples += [Sample(ImageFile(path), labels[name], roles[split]) for path in images if path not in own]
        reading = self._reading + (f" Left out {len(masks):,} masks, such as {masks[0]}." if masks else "")
        return Catalog(list(labels), samples, skipped=skipped, unlabelled=unlabelled, reading=reading)

    def _layout(self, top: str) -> tuple[list[Place], str]:
        folders = self._filled_in(top)
        if folders and 2 * sum(map(self._holds_splits, folders)) >= len(folders):
            places = [place for folder in self._classes_in(top) for place in self._splits_of_class(folder)]
            return places, f"The classes are the folders in {top}, and the splits are the folders in each class."
        are_known = self._hints.knows(each.name for each in folders)
        if not are_known and (splits := self._split_folders(top, folders)):
            return self._classes_of_splits(splits)
        if folders and all(self._hints.split_of(each.name) for each in folders) and not self._hints.trusts_classes:
            return [], ""
        if not (self._hints.trusts_classes or are_known):
            self._refuse_twins(top, folders)
            self._refuse_stray_splits(folders)
        places = [("train", tidy_name(folder.name), folder) for folder in self._classes_in(top)]
        return places, f"The classes are the folders in {top}."

    def _inside_wrappers(self, top: str) -> str:
        """An archive often unpacks into a folder of its own, or two."""
        while len(folders := self._filled_in(top)) == 1 and not self._hints.knows([folders[0].name]):
            (lone,) = folders
            if not self._is_above_classes(lone) or (self._hints.split_of(lone.name) and not self._holds_splits(lone)):
                break
            self._levels.append(top := lone.path)
        return top

    def _split_folders(self, top: str, folders: Sequence[Entry]) -> list[tuple[str, Entry]]:
        """There are none if the folders are classes. A "train" that holds no folders is one, beside "bus"."""
        nested = [each for each in folders if self._filled_in(each.path)]
        loose = {each: self._hints.split_of(each.name, loosely=True) for each in nested}
        are_loose = "train" in loose.values() and len(set(loose.values()) - {None}) > 1  # As seg_train/ and seg_test/.
        named = {each: self._hints.split_of(each.name) or (loose.get(each) if are_loose else None) for each in folders}
        if not any(named[each] == "train" for each in nested):
            if lone := next((each for each in nested if named[each]), None):
                raise InputError(
                    f"{top} has {lone.name}/ but no train/. Put the training images in train/<class>/, or name their "
                    f"folder, as in --{self._hints.key}.splits '{{NAME: train}}'."
                )
            return []
        found = []
        for split in _SPLITS:
            own = [each for each in folders if named[each] == split]
            told = [each for each in own if tidy_name(each.name) in self._hints.splits]
            plain = [each for each in own if each.name.lower() in SPLIT_NAMES and each not in told]
            chosen = [*told, *plain] or [each for each in own if each in nested]
            if len(untold := [each.name for each in chosen if each not in told]) > 1:
                raise InputError(
                    f"{top} has both {untold[0]}/ and {untold[1]}/. Merge them, move one away, or give each its split, "
                    f"as in --{self._hints.key}.splits '{{{untold[0]}: {split}, {untold[1]}: {split}}}'."
                )
            found += [(split, each) for each in chosen]
        if len(found) == 1:  # Another folder of the same classes may be the test split.
            if self._hints.trusts_classes and len(folders) > 1:
                return []
            for other in (each for each in nested if not named[each]):
                self._refuse_twins(top, [found[0][1], other])
        return found

    def _classes_of_splits(self, splits: Sequence[tuple[str, Entry]]) -> tuple[list[Place], str]:
        places, trained, shown = list[Place](), set[str](), []
        for split, folder in splits:
            levels = [folder.path]
            while len(inner := self._filled_in(levels[-1])) == 1 and self._is_above_classes(inner[0]):
                if tidy_name(inner[0].name) in (*trained, *self._hints.known_classes):
                    break
                levels.append(inner[0].path)
            names = {tidy_name(each.name) for each in inner}
            if split == "train":
                trained |= names
            elif not names & trained and all(self._hints.names_no_class(name, loosely=True) for name in names):
                continue  # As test/*.jpg and test/unknown/*.jpg, which have no labels.
            self._levels += levels
            places += [(split, tidy_name(each.name), each) for each in self._classes_in(levels[-1])]
            shown.append(f"{levels[-1]} ({split})")
        return places, f"The classes are the folders in {some_of(shown)}."

    def _splits_of_class(self, folder: Entry) -> Iterator[Place]:
        splits = self._hints.splits_of(each.name for each in self._folders_in(folder.path))
        inner = [(splits[each.name], each) for each in self._folders_in(folder.path)]
        if not any(split for split, _ in inner):
            yield "train", tidy_name(folder.name), folder
            return
        self._levels.append(folder.path)
        yield from ((split, tidy_name(folder.name), each) for split, each in inner if split)

    def _refuse_twins(self, top: str, folders: Sequence[Entry]) -> None:
        """Folders that hold the same subfolders may be classes, as in cat/day, or splits, as in lernen/cat."""
        shared: set[str] | None = None
        for folder in folders if len(folders) > 1 else ():
            own = {folded(each.name) for each in self._filled_in(folder.path) if not is_storage(each.name)}
            shared = own if shared is None else shared & own
            if len(shared) < max(2, len(own) / 2) or not self._is_above_classes(folder):
                return
        if shared and len(shared) - len(self._mask_folders(folders[0].path, by_any_name=True)) > 1:
            hints, outer = self._hints, [tidy_name(folder.name) for folder in folders]
            inside = hints.foreign_splits(tidy_name(each.name) for each in self._filled_in(folders[0].path))
            as_classes = hints.splits_option(inside) if inside else f"--{hints.key}.trust_classes true"
            as_splits = hints.splits_option(hints.foreign_splits(outer) or {outer[0]: "train", outer[1]: "test"})
            raise InputError(
                f"The folders of {top} hold the same subfolders, which can be read in two ways.\n"
                f"If the classes are {some_of(outer)}, pass {as_classes}.\n"
                f"If the classes are {some_of(sorted(shared))}, give each folder its split, as in {as_splits}. "
                "With train for all, they are split by seed."
            )

    def _refuse_stray_splits(self, classes: Sequence[Entry]) -> None:
        """As oak/test/ with no oak/train/, or more/oak/ and more/elm/ beside oak/ and elm/."""
        names = {folded(each.name) for each in classes if not each.name.isdigit()}
        for folder in classes:
            inner = self._filled_in(folder.path)
            repeated = [each for each in inner if folded(each.name) in names - {folded(folder.name)}]
            tests = [each for each in inner if self._hints.split_of(each.name) == "test"]
            if stray := tests or repeated[1:]:
                raise InputError(
                    f"{stray[0].path} would be learnt as part of the class {folder.name!r}. Lay all the images out as "
                    f"<class>/, or as train/<class>/ and test/<class>/. If it is meant, pass "
                    f"--{self._hints.key}.trust_classes true."
                )

    def _holds_splits(self, folder: Entry) -> bool:
        splits = set(self._hints.splits_of(each.name for each in self._filled_in(folder.path)).values()) - {None}
        return "train" in splits and len(splits) > 1

    def _is_above_classes(self, folder: Entry) -> bool:
        """Whether its images lie in subfolders, but for a cover picture or so."""
        require_shallow(folder.path, self._root)
        if not (inner := self._filled_in(folder.path)):
            return False
        return len(entries(folder, only=lambda entry: has_image_name(entry.name))) < max(len(inner), 2)

    def _classes_in(self, level: str) -> list[Entry]:
        """With the empty ones, which are reported later."""
        masks = self._mask_folders(level)
        return [each for each in self._folders_in(level) if each not in masks]

    def _mask_folders(self, level: str, *, by_any_name: bool = False) -> list[Entry]:
        folders = self._folders_in(level)
        if not (named := [each for each in folders if by_any_name or is_named_like_a_mask(each.name)]):
            return []
        first = {each: list(islice(images_under(each), 3)) for each in folders}
        masks = masks_among([path for own in first.values() for path in own], level)
        return [each for each in named if first[each] and masks.issuperset(first[each])]


def _has_images(folder: Entry) -> bool:
    """One that cannot be gone through may, and is named if it turns out to be a class."""
    try:
        for place, _, names in os.walk(folder):  # This is quicker, and mostly enough.
            require_shallow(place, folder.path)
            if any(has_image_name(name) and name[0] != "." for name in names) and not _HIDDEN.search(
                place, len(folder.path)
            ):
                return True
        return any(map(is_image, files_under(folder)))
    except InputError:
        return True
