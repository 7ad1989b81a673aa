"""Each image's own concepts: from a table's columns to values, and how well a model sees them. NaN is unknown."""

import logging
from collections.abc import Callable, Sequence
from itertools import compress
from typing import NamedTuple

import numpy as np
from scipy.stats import rankdata

from conceptlight.arrays import Array
from conceptlight.dotcbm.table_files import Table, loosely, value_of
from conceptlight.errors import InputError, some_of

log = logging.getLogger("conceptlight")

_MOST_WORDS = 100
_UNKNOWN = ("", "?", "-", "na", "n/a", "#n/a", "nan", "null", "unknown")
_FEWEST_ON_A_SIDE = 10


class ImageLabels(NamedTuple):
    concepts: list[str]
    values: Array
    """float32 [images, concepts]"""


def labels_in(heading: str, cells: Sequence[str], place: Callable[[int], str]) -> ImageLabels:
    """Of one column. `place` names a row in messages.

    >>> labels_in("colour", ["red", "", "Blue|red"], str)
    ImageLabels(concepts=['colour: Blue', 'colour: red'], values=array([[ 0.,  1.],
           [nan, nan],
           [ 1.,  1.]], dtype=float32))
    """
    kinds = {cell: number for number, cell in enumerate(dict.fromkeys(cells))}
    known = [cell for cell in kinds if cell.casefold() not in _UNKNOWN]
    numbers = {cell: value for cell in known if (value := value_of(cell)) is not None}
    if len(numbers) == len(known):
        if odd := next((cell for cell, value in numbers.items() if not 0 <= value <= 1), None):
            raise InputError(
                f"{place(cells.index(odd))}: {heading!r} is {odd[:40]!r}. Write a number from 0 to 1, yes or no, or "
                "a word. If the column is no concept, remove it."
            )
        concepts, rows = [heading] * bool(known), {cell: [value] for cell, value in numbers.items()}
    elif len(set(numbers.values())) > 1:  # Beside words, a lone "no" is one more word.
        odd = next(cell for cell in known if cell not in numbers)
        raise InputError(
            f"{place(cells.index(odd))}: {heading!r} is {odd[:40]!r}, but other cells are numbers, yes or no. "
            "Mend the cell, or empty it if the value is unknown."
        )
    else:
        words = {cell: [" ".join(word.split()) for word in cell.split("|") if loosely(word)] for cell in known}
        spelt = {loosely(word): word for own in reversed(words.values()) for word in own}
        if len(spelt) > _MOST_WORDS:
            raise InputError(
                f"{place(0)} and below: {heading!r} has over {_MOST_WORDS} different words, so it is no concept. "
                "Remove the column."
            )
        concepts = [f"{heading}: {spelt[key]}" for key in sorted(spelt)]
        rows = {cell: [float(key in map(loosely, own)) for key in sorted(spelt)] for cell, own in words.items()}
    of_kinds = np.array([rows.get(cell, [np.nan] * len(concepts)) for cell in kinds], np.float32)
    return ImageLabels(concepts, of_kinds.reshape(len(kinds), len(concepts))[[kinds[cell] for cell in cells]])


def with_class_means(table: Table, own: ImageLabels, labels: Array, source: str) -> Table:
    """The table of the data's classes, with a column for each of the training images' concepts that it lacks.

    A class with no labelled image gets the mean of all of them. A concept that no training image has is left out.
    """
    listed = set(map(loosely, table.concepts))
    new = [column for column, name in enumerate(own.concepts) if loosely(name) not in listed]
    values = own.values[:, new]
    sums, counts = np.zeros((2, len(table.classes), len(new)))
    np.add.at(sums, labels, np.nan_to_num(values))
    np.add.at(counts, labels, ~np.isnan(values))
    if not counts.any(axis=0).all():
        name = own.concepts[new[int(counts.any(axis=0).argmin())]]
        raise InputError(f"{source} gives no training image a value for {name!r}. Label some, or remove the column.")
    if unseen := [repr(own.concepts[column]) for column, total in zip(new, sums.sum(axis=0), strict=True) if not total]:
        log.warning("%s: no training image has %s, so the model cannot learn to see it.", source, some_of(unseen))
    is_kept = (sums.sum(axis=0) > 0).tolist()
    new, sums, counts = [*compress(new, is_kept)], sums[:, is_kept], counts[:, is_kept]
    means = np.where(counts, sums / np.maximum(counts, 1), sums.sum(axis=0) / counts.sum(axis=0))
    return Table(table.classes, [*table.concepts, *(own.concepts[j] for j in new)], np.hstack([table.values, means]))


def in_order(own: ImageLabels, names: Sequence[str]) -> Array:
    """[images, names]"""
    column_of = {loosely(name): column for column, name in enumerate(own.concepts)}
    padded = np.hstack([own.values, np.full((len(own.values), 1), np.nan, np.float32)])
    return padded[:, [column_of.get(loosely(name), -1) for name in names]]


def within_class_auc(activations: Array, has: Array, lacks: Array, labels: Array) -> float | None:
    """The mean over the classes and concepts with enough images on each side. Reciting the class's row gives 0.5.

    Args:
        has: bool [N, M], like `lacks`. Where a label is unknown, both are false.
    """
    areas = []
    for label in np.unique(labels):
        yes, no, found = has[labels == label], lacks[labels == label], activations[labels == label]
        for concept in np.flatnonzero(np.minimum(yes.sum(axis=0), no.sum(axis=0)) >= _FEWEST_ON_A_SIDE):
            positive, negative = found[yes[:, concept], concept], found[no[:, concept], concept]
            ranks = rankdata(np.concatenate([positive, negative]))[: len(positive)]
            areas.append((ranks.mean() - (len(positive) + 1) / 2) / len(negative))
    return float(np.mean(areas)) if areas else None
