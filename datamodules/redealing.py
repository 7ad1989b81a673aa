"""Dealing a listing that has changed, so that every image of an earlier run stays in its split."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from conceptlight.arrays import Array
from datamodules.catalog import Sample, Split
from datamodules.listing import Listing
from datamodules.stored_split import SPLITS, StoredSplit

NEW = -1

_TRAIN, _LEFT_OUT = SPLITS.index("train"), SPLITS.index("left_out")
# For each split that the data itself may give an image, those that it may be dealt to.
_ALLOWED: dict[Split, Sequence[Split]] = {
    "undealt": SPLITS,
    "train": ("train", "validation", "left_out"),
    "validation": ("validation", "left_out"),
    "held_out": ("calibration", "test", "left_out"),
}


class Redealt(NamedTuple):
    split: StoredSplit
    earlier_rows: Array
    """[N], each image's row in the earlier split, or `NEW`. One that has come back from before that counts as new."""
    moved: list[tuple[Sample, Split]]
    """The images that the data itself now gives to another split, each with the one that it had. They count as new."""


def earlier_rows(earlier: StoredSplit, now: StoredSplit) -> Array:
    """[N]. An image is known by all that was listed of it, or else by its bytes, or else by its path."""
    rows = np.full(len(now.keys), NEW)
    for theirs, ours in ((earlier.keys, now.keys), (earlier.contents, now.contents), (earlier.paths, now.paths)):
        if theirs is None or ours is None:
            continue
        free = defaultdict[int, list[int]](list)
        for row in np.setdiff1d(np.flatnonzero(theirs), rows)[::-1].tolist():
            free[int(theirs[row])].append(row)
        for row in np.flatnonzero(rows == NEW).tolist():
            if same := free.get(int(ours[row])):
                rows[row] = same.pop()
    return rows


def redealt(earlier: StoredSplit, fresh: StoredSplit, listing: Listing, sets: Array) -> Redealt:
    """A new image goes where the `fresh` split has it, unless it is of a group or a photo that is already dealt.

    The fresh split does not look at what an image shows, so new calibration images are as random as the old ones.

    Args:
        sets: [N], a number that the files of one photo share.
    """
    n_listed, earlier = len(earlier.keys), _with_the_gone(earlier)
    catalog, rows, places = listing.catalog, earlier_rows(earlier, fresh), fresh.splits.copy()

    def allows(row: int, place: int) -> bool:
        return SPLITS[place] in _ALLOWED[catalog.given_split(catalog.samples[row])]

    is_old, moved = rows != NEW, []
    for row in np.flatnonzero(is_old).tolist():
        if allows(row, place := earlier.splits[rows[row]]):
            places[row] = place
        else:
            is_old[row] = False
            moved.append((catalog.samples[row], SPLITS[place]))

    groups = [listing.group_of(each) if fresh.is_mended else each.group for each in catalog.samples]
    is_placed = is_old & (places != _LEFT_OUT)
    of_groups = {groups[row]: places[row] for row in np.flatnonzero(is_placed) if groups[row]}
    for row in np.flatnonzero(~is_old & (places != _LEFT_OUT)).tolist():
        if (place := of_groups.get(groups[row])) is not None and allows(row, place):
            places[row] = place

    originals = fresh.originals.copy()
    with_copies = np.union1d(np.flatnonzero(np.bincount(sets) > 1), sets[places == _LEFT_OUT])
    for photo in with_copies if fresh.is_mended else ():
        files = np.flatnonzero(sets == photo)
        first = next(iter(files[is_placed[files]]), originals[files[0]])
        if not is_placed[first] and is_old[files].any():  # The file that stood for it is gone.
            first = files[is_old[files]][0]
            place = earlier.splits[earlier.originals[rows[first]]]
            places[first] = (
                place if allows(first, place) and of_groups.get(groups[first], place) == place else _LEFT_OUT
            )
        originals[files] = first
        for row in files[~is_old[files] & (files != first)]:
            may_train = allows(row, _TRAIN) and of_groups.get(groups[row], _TRAIN) == _TRAIN
            is_with_others = (places[files[is_placed[files]]] == _TRAIN).all() and places[first] == _TRAIN
            is_free = fresh.splits[row] == _TRAIN or groups[row] is None or groups[row] in of_groups
            places[row] = _TRAIN if may_train and is_with_others and is_free else _LEFT_OUT
    split = replace(fresh, splits=places, originals=originals, is_mended=fresh.is_mended and earlier.is_mended)
    if earlier.contents is not None:
        gone = np.setdiff1d(np.flatnonzero((earlier.contents != 0) & (earlier.splits != _LEFT_OUT)), rows)
        split = replace(split, gone=np.column_stack([earlier.contents[gone], earlier.splits[gone]]))
    return Redealt(split, np.where(rows < n_listed, rows, NEW), moved)


def _with_the_gone(split: StoredSplit) -> StoredSplit:
    """A model that has gone on from an earlier one still knows them."""
    if split.gone is None or split.contents is None:
        return split
    contents, places = split.gone.T
    originals = np.append(split.originals, len(split.keys) + np.arange(len(places)))
    splits = np.append(split.splits, places).astype(np.uint8)
    return replace(split, contents=np.append(split.contents, contents), splits=splits, originals=originals)
