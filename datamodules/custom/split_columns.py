"""Which columns of a table give the splits, by what their cells hold."""

from collections.abc import Sequence

from conceptlight.errors import InputError
from conceptlight.io.tables import plain
from datamodules.custom.cells import LABEL_HEADINGS, Cells, as_flag
from datamodules.custom.words import split_named, words_of

_HEADINGS = ("split", "data split", "train test split", "partition")
_LIKELY_HEADINGS = ("set", "subset", "dataset", "usage", "phase")


def splits_in(cells: Cells) -> tuple[list[int], list[str]]:
    """The columns that give the splits, and each row's split, which is empty where its cell says none."""
    if not (places := _places(cells)):
        return [], []
    if all(place in cells.flags and split_named(cells.header[place]) for place in places):
        return places, _flagged(cells, places)
    named = cells.hints.splits_of({cell for place in places for cell in cells.columns[place]})
    first, *others = ([named[cell] or "" for cell in cells.columns[place]] for place in places)
    if any(each != first for each in others):
        raise InputError(
            f"{cells.table.path} has several columns of splits: {cells.headings(places)}. "
            f"Name one with --{cells.hints.key}.columns.split."
        )
    return places, first


def _places(cells: Cells) -> list[int]:
    if (told := cells.hints.columns.split) is not None:
        return [cells.place_of(told, "columns.split")] if told else []
    if (headed := cells.table.column(*_HEADINGS)) in cells.values:
        return [headed]
    label = cells.table.column(*LABEL_HEADINGS)
    if places := [place for place in cells.values if place != label and _holds_splits(cells, place)]:
        return [place for place in places if len(cells.values[place]) > 1] or places
    if not all(split_named(cells.header[place]) for place in cells.flags) and cells.are_one_hot([*cells.flags]):
        return []  # As the one-hot columns bus, car and train.
    places = [place for place in cells.values if split_named(cells.header[place])]
    for place in (place for place in places if place not in cells.flags and 1 < len(cells.values[place]) < 5):
        if split_named(cells.header[place]) == "train" or words_of(cells.header[place]).startswith("is "):
            raise InputError(f"{cells.why_no_flag(place)} {cells.hints.if_no_splits}")
    return [place for place in places if place in cells.flags]


def _holds_splits(cells: Cells, place: int) -> bool:
    if len(values := cells.values[place] - {""}) > 20:
        return False
    if 2 * len(cells.hints.foreign_splits(values)) >= len(values) > 0:
        return True  # The first cell that is not understood is then named.
    splits = cells.hints.splits_of(values)
    kinds = set(splits.values()) - {None}
    if plain(cells.header[place]) in _LIKELY_HEADINGS or not kinds:
        return bool(kinds)
    if len(kinds) > 1:
        return len(values) < 5 or 2 * sum(bool(splits.get(cell)) for cell in cells.columns[place]) > len(cells.lines)
    return all(splits.values()) and [*map(plain, values)] != ["valid"]  # That may say that the row is in order.


def _flagged(cells: Cells, places: Sequence[int]) -> list[str]:
    """As is_train, or is_valid, or a column for each split."""
    kinds = {str(split_named(cells.header[place])): cells.flags[place] for place in places}
    rest = "train" if "train" not in kinds else "test" if "test" not in kinds else ""
    rows = ([kind for kind, flag in zip(kinds, row, strict=True) if flag] for row in zip(*kinds.values(), strict=True))
    splits = [own[0] if len(own) == 1 else "" if own else rest for own in rows]
    if "train" not in kinds and 2 * splits.count("train") < len(splits) and not cells.hints.columns.split:
        raise InputError(
            f"{cells.table.path}: the column {cells.headings(places)} would hold most images out of training. If it is "
            f"the split, pass --{cells.hints.key}.columns.split {cells.header[places[0]]!r}. {cells.hints.if_no_splits}"
        )
    # Where others say no, a blank says nothing.
    blanks = [cells.columns[at] for at in places if any(cell and not as_flag(cell) for cell in cells.values[at])]
    return [split if all(own[row] for own in blanks) else "" for row, split in enumerate(splits)]
