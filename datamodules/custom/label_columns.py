"""Which columns of a table are the labels, by their headings and by what their cells hold."""

import re
from collections.abc import Collection, Sequence
from functools import cache
from typing import NamedTuple

from conceptlight.errors import InputError, some_of
from conceptlight.io.images import has_image_name
from conceptlight.io.tables import plain
from datamodules.custom.cells import LABEL_HEADINGS, Cells, as_flag, as_whole, is_whole
from datamodules.custom.subjects import names_a_subject
from datamodules.custom.words import as_name, words_of

_ALSO_OF_LABELS = (
    *("labels", "classes", "label name", "category name", "class label", "target", "choice", "choices", "ground truth"),
    *("class id", "label id", "category id", "class index", "label index", "y"),
)
_OF_KINDS = re.compile(r"\b(label|class|category|species|diagnosis|dx|breed|disease|variety|taxon|defect)s?\b")
_OF_BOOKKEEPING = re.compile(
    r"id|index|unnamed \d+|k?fold|(.* )?(annotator|by|at|time|date|width|height|notes?|comments?)|annotation id"
    r"|(predictions|drafts) .*|annotations (?!.* value ).*"
)
_MEASURE = re.compile(r"[-+]?\d*[.,]\d+(e[-+]?\d+)?|\d{4}-\d\d-\d\d.*|\d\d?[./]\d\d?[./]\d{2,4}.*", re.IGNORECASE)

ANY, LIKELY, SURE = range(3)


class Labels(NamedTuple):
    """One way to read a table's labels. `strength` says how far its heading or its form speaks for it."""

    headings: list[str]
    values: list[str]
    strength: int

    def __str__(self) -> str:
        if len(self.headings) > 1:
            return f"the one-hot columns {some_of([*map(repr, self.headings)], 3)}"
        return f"the column {self.headings[0]!r}"

    @property
    def varies(self) -> bool:
        return len(set(self.values) - {""}) > 1

    @property
    def are_numbers(self) -> bool:
        return all(map(is_whole, set(self.values) - {""}))

    @property
    def examples(self) -> str:
        return some_of([repr(value[:30]) for value in sorted(set(self.values) - {""})], 3)

    def setting(self, key: str) -> str:
        """The option that chooses these labels."""
        value = self.headings[0] if len(self.headings) == 1 else f"[{', '.join(self.headings)}]"
        return f"--{key}.columns.label {value!r}"


def label_options(cells: Cells, split_places: Collection[int], *, found: bool) -> list[Labels]:
    """One if the table leaves no doubt. Columns that say the same in other words count once.

    In a table that was `found`, and so was not written for this program, "class" may be a bird's and not a label.
    """
    if told := cells.hints.columns.label:
        return [labels_named(cells, [told] if isinstance(told, str) else told)]
    header, free = cells.header, [place for place in cells.values if place not in split_places]
    if (place := cells.table.column(*LABEL_HEADINGS[: 1 if found else None])) in free:
        return [_column(cells, place, SURE)]
    flags = [place for place in free if place in cells.flags]
    free = [place for place in free if not _OF_BOOKKEEPING.fullmatch(words_of(header[place]))]
    if not cells.are_one_hot(flags):  # Otherwise "date" is a class like "fig".
        flags = [place for place in flags if place in free]
    options = [_one_hot(cells, flags, LIKELY)] if cells.are_one_hot(flags, least_share=0.75) else []
    singles = [place for place in free if not (options and place in flags)]
    ends = {plain(header[place].rpartition(".")[2]): place for place in reversed(singles)}
    known = [*LABEL_HEADINGS, *_ALSO_OF_LABELS[: -1 if "x" in ends else None]]
    headed = [ends[each] for each in map(plain, known) if each in ends]
    sure = next((place for place in headed if len(cells.values[place]) > 1), next(iter(headed), None))
    for place in singles:
        if place == sure or _may_be_labels(cells, place):
            is_likely = place in headed or _OF_KINDS.search(words_of(header[place]))
            options.append(_column(cells, place, LIKELY if is_likely else ANY))
    options.sort(key=lambda each: (each.are_numbers, -each.strength))
    if sure is not None:
        own = next(each.values for each in options if each.headings == [header[sure]])
        best = next(each for each in options if say_the_same(each.values, own))._replace(strength=SURE)
        is_vague = plain(header[sure]) in ("class", "category")
        rivals = [each for each in options if is_vague and each.strength and each.varies]
        options = [best, *rivals] if best.varies or not rivals else rivals
    kept = list[Labels]()
    for option in options[:50]:
        if not any(say_the_same(option.values, each.values) for each in kept):
            kept.append(option)
    return kept


def labels_named(cells: Cells, headings: Sequence[str]) -> Labels:
    places = [cells.place_of(heading, "columns.label") for heading in headings]
    if len(places) == 1:
        return _column(cells, places[0], SURE)
    if wrong := [cells.header[place] for place in places if place not in cells.flags]:
        raise InputError(f"{cells.table.path}: {wrong[0]!r} is no one-hot column. Those hold only 0 and 1.")
    return _one_hot(cells, places, SURE)


def stray_flag(cells: Cells) -> str | None:
    """Where a column would be one-hot but for a single value, as NA or 0.5."""
    for place, own in cells.values.items() if cells.flags else ():
        strays = [cell for cell in own if as_flag(cell) is None] if 2 < len(own) < 5 else []
        if len(strays) == 1 and not is_whole(strays[0]):
            return cells.why_no_flag(place)
    return None


def say_the_same(one: Sequence[str], other: Sequence[str]) -> bool:
    return len(set(zip(one, other, strict=True))) == len(set(one)) == len(set(other))


def _may_be_labels(cells: Cells, place: int) -> bool:
    """Whether it holds a few values that repeat, and that are no measures, dates, files or patients."""
    values, filled = cells.values[place] - {""}, len(cells.lines) - cells.columns[place].count("")
    most = filled * (0.5 if any(map(str.isdigit, values)) else 0.75)
    if not 2 <= len(values) <= most or names_a_subject(cells.header[place]):
        return False
    return not any(has_image_name(each) or "://" in each or _is_a_measure(each) for each in values)


def _is_a_measure(cell: str) -> bool:
    return bool(_MEASURE.fullmatch(cell)) and not is_whole(cell)


def _column(cells: Cells, place: int, strength: int) -> Labels:
    values = set(cells.columns[place])
    are_measures = any(map(_is_a_measure, values))
    names = {each: as_name(_unlisted(each if are_measures else as_whole(each))) for each in values}
    return Labels([cells.header[place]], list(map(names.__getitem__, cells.columns[place])), strength)


def _one_hot(cells: Cells, places: Sequence[int], strength: int) -> Labels:
    headings = [cells.header[place] for place in places]
    name = cache(lambda row: "|".join(as_name(each) for each, flag in zip(headings, row, strict=True) if flag))
    return Labels(headings, list(map(name, zip(*(cells.flags[place] for place in places), strict=True))), strength)


def _unlisted(cell: str) -> str:
    """Python's ['elm', 'oak'] and Label Studio's {"choices": ["elm", "oak"]} as elm|oak."""
    listed = re.fullmatch(r"""(?:\{["']\w+["']: ?)?\[(["'].+["']|\d[\d, ]*|)\]\}?""", cell)
    return "|".join(each.strip("\"' ") for each in re.split(r"""(?<=["'\d]), ?""", listed[1])) if listed else cell
