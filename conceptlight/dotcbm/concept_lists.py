"""A plain list of concepts, as Label-free CBM's .txt files are, and the table that a model's scores make of it."""

import logging
import re
from collections.abc import Collection
from itertools import islice
from pathlib import Path

import numpy as np

from conceptlight.arrays import Array
from conceptlight.dotcbm.table_files import loosely, value_of
from conceptlight.errors import InputError
from conceptlight.io.table_rows import FIRST_ROWS, read_json, read_rows, unquoted
from conceptlight.io.text import as_meant

log = logging.getLogger("conceptlight")

MOST_LISTED = 10_000

_HEADINGS = ("concept", "concepts", "name", "attribute", "attributes")
_DEVIATIONS = 0.75


def read_list(path: Path, class_names: Collection[str], key: str = "concept_set.table") -> list[str] | None:
    """One concept a line, or a JSON list of them. None if the file is anything else, such as a table."""
    if path.suffix.lower() == ".json":
        lines = read_json(path, key)
        if not isinstance(lines, list) or not all(isinstance(each, str) for each in lines):
            return None
    else:
        rows = read_rows(path, key, lambda first: (len(first),), separators="\t", prose=True)
        lines = [unquoted("\t".join(cells).strip(",;\t ")) for _, cells in islice(rows, MOST_LISTED + 2)]
        cells = [[each.strip('" ') for each in re.split("[,;\t]", line)] for line in lines[:FIRST_ROWS]]
        has_values = any(value_of(each) is not None for own in cells for each in own[1:])
        if has_values or {loosely(own[0]) for own in cells} >= set(map(loosely, [*class_names][: FIRST_ROWS // 2])):
            return None
    names = [" ".join(as_meant(line).split()) for line in lines if loosely(line)]
    names = names[1:] if names and loosely(names[0]) in _HEADINGS else names
    if len(names) > MOST_LISTED:
        raise InputError(f"{path} lists more than {MOST_LISTED:,} concepts, which is the limit. Keep fewer.")
    once = dict[str, str]()
    for name in names:
        once.setdefault(loosely(name), name)
    if repeats := len(names) - len(once):
        log.info("%s: left out %d repeats of a concept.", path, repeats)
    return list(once.values()) or None


def table_from_scores(scores: Array, labels: Array, n_classes: int) -> Array:
    """[C, M] of 0 and 1, from a model's scores [N, M] for some images of every class.

    Scores have no scale of their own: some texts fit all images, and some images all texts. So a class has a concept
    if it stands out from the other classes.
    """
    means = np.stack([scores[labels == label].mean(axis=0) for label in range(n_classes)])
    means -= means.mean(axis=0)
    if scores.shape[1] > 2:
        means -= means.mean(axis=1, keepdims=True)
    return ((means > _DEVIATIONS * means.std(axis=0)) | (means == means.max(axis=0))).astype(float)
