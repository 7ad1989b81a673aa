"""Which columns of a table are the labels and the splits, by what their cells hold."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Sequence
from functools import cache
from typing import NamedTuple

from conceptlight.errors import InputError, did_you_mean, some_of
from conceptlight.io.images import has_image_name
from conceptlight.io.limits import require_few_classes
from conceptlight.io.tables import Table, plain
from conceptlight.io.text import tidy_name
from datamodules.custom.reading_settings import Hints
from datamodules.custom.subjects import names_a_subject
from datamodules.custom.words import split_named, words_of

LABEL_HEADINGS = ("label", "class name", "class", "category")
"""These settle it, in this order."""
_ALSO_OF_LABELS = (
    *("labels", "classes", "label name", "category name", "class label", "target", "choice", "choices", "ground truth"),
    *("class id", "label id", "category id", "class index", "label index", "y"),
)
_OF_KINDS = re.compile(r"\b(label|class|category|species|diagnosis|dx|breed|disease|variety|taxon|defect)s?\b")
_OF_BOOKKEEPING = re.compile(
    r"id|index|unnamed \d+|k?fold|(.* )?(annotator|by|at|time|date|width|height|notes?|comments?)|annotation id"
    r"|(predictions|drafts) .*|annotations (?!.* value ).*"
)
_OF_SPLITS = ("split", "set", "subset", "dataset", "partition", "usage", "phase")
_FLAGS = dict.fromkeys(("", "0", "no", "n", "false", "f"), False)
_FLAGS |= dict.fromkeys(("1", "yes", "y", "true", "t", "x"), True)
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
    def examples(self) -> str:
        return some_of([repr(value[:30]) for value in sorted(set(self.values) - {""})], 3)

    def setting(self, key: str) -> str:
        """The option that chooses these labels."""
        value = self.headings[0] if len(self.headings) == 1 else f"[{', '.join(self.headings)}]"
        return f"--{key}.columns.label {value!r}"


class Cells:
    """A table by columns. `taken` are those that are no labels, such as that of the paths."""

    def __init__(self, table: Table, taken: Collection[int], hints: Hints) -> None:
        self.table, self._hints = table, hints
        self.lines, self.columns = list[int](), [list[str]() for _ in table.header]
        shared: dict[str, str] = {}
        told, others = hints.columns.label, [place for place in range(len(table.header)) if place not in taken]
        label = table.column(*[told] if isinstance(told, str) else told or LABEL_HEADINGS)
        if label is None and len(others) == 1 and not names_a_subject(table.header[others[0]]):
            label = others[0]
        classes = set[str]()
        for line, cells in table.rows():
            if label is not None:
                classes.add(cells[label])
                require_few_classes(len(classes), table.path)  # Before the rest takes time and memory.
            self.lines.append(line)
            for column, cell in zip(self.columns, cells, strict=True):
                column.append(shared.setdefault(cell, cell) if len(shared) < 100_000 else shared.get(cell, cell))
        self._free = {place: set(column) for place, column in enumerate(self.columns) if place not in taken}
        self._flags = {
            place: list(map(cache(_flag), self.columns[place]))
            for place, own in self._free.items()
            if len(own) <= 8 and own != {""} and None not in map(_flag, own)
        }

    def place_of(self, heading: str, key: str) -> int:
        if (place := self.table.column(heading)) is None:
            hint = did_you_mean(heading, self.table.header) or f" Its columns are {some_of(self.table.header, 12)}."
            raise InputError(f"{self._hints.key}.{key}: {self.table.path} has no column {heading!r}.{hint}")
        return place

    def named(self, headings: Sequence[str]) -> Labels:
        places = [self.place_of(heading, "columns.label") for heading in headings]
        if len(places) == 1:
            return self._labels(places[0], SURE)
        if wrong := [self.table.header[place] for place in places if place not in self._flags]:
            raise InputError(f"{self.table.path}: {wrong[0]!r} is no one-hot column. Those hold only 0 and 1.")
        return self._one_hot(places)._replace(strength=SURE)

    def label_options(self, split_places: Collection[int], *, found: bool) -> list[Labels]:
        """One if the table leaves no doubt. Columns that say the same in other words count once.

        In a table that was `found`, and so was not written for this program, "class" may be a bird's and not a label.
        """
        if told := self._hints.columns.label:
            return [self.named([told] if isinstance(told, str) else told)]
        header, free = self.table.header, [place for place in self._free if place not in split_places]
        if (place := self.table.column(*LABEL_HEADINGS[: 1 if found else None])) in free:
            return [self._labels(place, SURE)]
        free = [place for place in free if not _OF_BOOKKEEPING.fullmatch(words_of(header[place]))]
        flags = [place for place in free if place in self._flags]
        options = [self._one_hot(flags)] if self._are_one_hot(flags, least_share=0.75) else []
        singles = [place for place in free if not (options and place in flags)]
        ends = {plain(header[place].rpartition(".")[2]): place for place in reversed(singles)}
        known = [*LABEL_HEADINGS, *_ALSO_OF_LABELS[: -1 if "x" in ends else None]]
        headed = [ends[each] for each in map(plain, known) if each in ends]
        sure = next((place for place in headed if len(self._free[place]) > 1), next(iter(headed), None))
        for place in singles:
            if place == sure or self._may_be_labels(place):
                is_likely = place in headed or _OF_KINDS.search(words_of(header[place]))
                options.append(self._labels(place, LIKELY if is_likely else ANY))
        options.sort(key=lambda each: (all(map(_is_whole, set(each.values) - {""})), -each.strength))  # Words first.
        if sure is not None:
            own = next(each.values for each in options if each.headings == [header[sure]])
            best = next(each for each in options if say_the_same(each.values, own))._replace(strength=SURE)
            is_vague = plain(header[sure]) in ("class", "category")
            rivals = [each for each in options if is_vague and each.strength and each.varies]
            options = [best] * (best.varies or not rivals) + rivals
        kept = list[Labels]()
        for option in options[:50]:
            kept += [option] * (not any(say_the_same(option.values, each.values) for each in kept))
        return kept

    def stray_flag(self) -> str | None:
        """Where a column would be one-hot but for a single word, as NA."""
        for place, own in self._free.items() if self._flags else ():
            strays = [cell for cell in own if _flag(cell) is None] if 2 < len(own) < 5 else []
            if len(strays) == 1 and not _is_whole(strays[0]):
                return self._why_no_flag(place)
        return None

    def splits(self) -> tuple[list[int], list[str]]:
        """The columns that give the splits, and each row's split, which is empty where its cell says none."""
        told, header = self._hints.columns.split, self.table.header
        if told is False:
            return [], []
        if told:
            places = [self.place_of(told, "columns.split")]
        elif (headed := self.table.column("split", "data split", "train test split", "partition")) in self._free:
            places = [headed]
        else:
            label = self.table.column(*LABEL_HEADINGS)
            places = [place for place in self._free if place != label and self._holds_splits(place)]
            places = [place for place in places if len(self._free[place]) > 1] or places
        if not places and not self._has_a_class_named_train():
            places = [place for place in self._free if self._is_a_split_flag(place)]
        if places and all(place in self._flags and split_named(header[place]) for place in places):
            return places, self._flagged_splits(places)
        named = self._hints.splits_of({cell for at in places for cell in self.columns[at]})
        read = [[named[cell] or "" for cell in self.columns[at]] for at in places]
        if any(each != read[0] for each in read):
            raise InputError(
                f"{self.table.path} has several columns of splits: {some_of([repr(header[at]) for at in places])}. "
                f"Name one with --{self._hints.key}.columns.split."
            )
        return places, read[0] if read else []

    def _holds_splits(self, place: int) -> bool:
        if len(self._free[place]) > 20:
            return False
        splits = self._hints.splits_of(self._free[place] - {""})
        kinds = set(splits.values()) - {None}
        if plain(self.table.header[place]) in _OF_SPLITS or not kinds:
            return bool(kinds)
        is_mostly = 2 * sum(bool(splits.get(cell)) for cell in self.columns[place]) > len(self.lines)
        if len(kinds) > 1:
            return is_mostly or len(splits) < 5
        return all(splits.values()) and [*map(plain, splits)] != ["valid"]  # That may say that the row is in order.

    def _is_a_split_flag(self, place: int) -> bool:
        """Also one with a cell that says neither yes nor no, which is then named."""
        heading = self.table.header[place]
        if not split_named(heading) or place in self._flags:
            return bool(split_named(heading))
        is_a_question = split_named(heading) == "train" or words_of(heading).startswith("is ")
        if is_a_question and 1 < len(self._free[place]) < 5:
            remedy = f"If the column holds no splits, pass --{self._hints.key}.columns.split false."
            raise InputError(f"{self._why_no_flag(place)} {remedy}")
        return False

    def _why_no_flag(self, place: int) -> str:
        line, cell = next(each for each in zip(self.lines, self.columns[place], strict=True) if _flag(each[1]) is None)
        return f"{self.table.path}, line {line}: {self.table.header[place]} must be 1 or 0, not {cell[:40]!r}."

    def _flagged_splits(self, places: Sequence[int]) -> list[str]:
        """As is_train, or is_valid, or a column for each split."""
        kinds = {str(split_named(self.table.header[place])): self._flags[place] for place in places}
        rest = "train" if "train" not in kinds else "test" if "test" not in kinds else ""
        rows = (
            [kind for kind, flag in zip(kinds, row, strict=True) if flag] for row in zip(*kinds.values(), strict=True)
        )
        splits = [own[0] if len(own) == 1 else "" if own else rest for own in rows]
        if "train" not in kinds and 2 * splits.count("train") < len(splits) and not self._hints.columns.split:
            heading, key = self.table.header[places[0]], f"--{self._hints.key}.columns.split"
            raise InputError(
                f"{self.table.path}: the column {heading!r} would hold most images out of training. "
                f"If it is the split, pass {key} {heading!r}. If it is not, pass {key} false."
            )
        # Where others say no, a blank says nothing.
        blanks = [self.columns[at] for at in places if any(cell and not _flag(cell) for cell in self._free[at])]
        return [split if all(own[row] for own in blanks) else "" for row, split in enumerate(splits)]

    def _has_a_class_named_train(self) -> bool:
        """As in the one-hot columns bus, car and train."""
        are_splits = all(split_named(self.table.header[place]) for place in self._flags)
        return not are_splits and self._are_one_hot([*self._flags], least_share=1)

    def _are_one_hot(self, places: Sequence[int], least_share: float) -> bool:
        if len(places) < 2:
            return False
        rows = zip(*(self._flags[place] for place in places), strict=True)
        counts = Counter(sum(map(bool, row)) for row in rows)
        # Rows with none may be test images. Two unrelated flags have one set in at most two thirds of the others.
        return counts[1] >= least_share * (len(self.lines) - counts[0]) and counts[1] >= counts[0]

    def _one_hot(self, places: Sequence[int]) -> Labels:
        headings = [self.table.header[place] for place in places]
        name = cache(lambda row: "|".join(as_name(each) for each, flag in zip(headings, row, strict=True) if flag))
        return Labels(headings, list(map(name, zip(*(self._flags[place] for place in places), strict=True))), LIKELY)

    def _may_be_labels(self, place: int) -> bool:
        """Whether it holds a few values that repeat, and that are no measures, dates, files or patients."""
        values, filled = self._free[place] - {""}, len(self.lines) - self.columns[place].count("")
        most = filled * (0.5 if any(map(str.isdigit, values)) else 0.75)
        if not 2 <= len(values) <= most or names_a_subject(self.table.header[place]):
            return False
        are_files = any(has_image_name(each) or "://" in each for each in values)
        return not are_files and not any(_MEASURE.fullmatch(each) and not _is_whole(each) for each in values)

    def _labels(self, place: int, strength: int) -> Labels:
        values = set(self.columns[place])
        are_whole = all(_is_whole(each) or not _MEASURE.fullmatch(each) for each in values)
        names = {each: as_name(_unlisted(_whole(each) if are_whole else each)) for each in values}
        return Labels([self.table.header[place]], list(map(names.__getitem__, self.columns[place])), strength)


def say_the_same(one: Sequence[str], other: Sequence[str]) -> bool:
    return len(set(zip(one, other, strict=True))) == len(set(one)) == len(set(other))


def as_name(cell: str) -> str:
    return " ".join(tidy_name(cell).split())


def _whole(cell: str) -> str:
    """pandas writes 1 as 1.0 in a column that once had a gap. 1.000 may be a thousand."""
    if re.fullmatch(r"-?\d(\.\d+)?[eE]\+0\d", cell) and float(cell).is_integer():  # As NumPy writes it.
        return str(int(float(cell)))
    return re.sub(r"^(-?\d+)[.,](0{1,2}|0{4,})$", r"\1", cell)


def _is_whole(cell: str) -> bool:
    return _whole(cell).removeprefix("-").isdigit()


def _flag(cell: str) -> bool | None:
    return _FLAGS.get(re.sub(r"[.,]0+$", "", _whole(unicodedata.normalize("NFKC", cell))).casefold())


def _unlisted(cell: str) -> str:
    """Python's ['elm', 'oak'] and Label Studio's {"choices": ["elm", "oak"]} as elm|oak."""
    listed = re.fullmatch(r"""(?:\{["']\w+["']: ?)?\[(["'].+["']|\d[\d, ]*|)\]\}?""", cell)
    return "|".join(each.strip("\"' ") for each in re.split(r"""(?<=["'\d]), ?""", listed[1])) if listed else cell
