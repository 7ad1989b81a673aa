"""The table that puts each class in a coarse group, by which the coherence of prediction sets is measured."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from conceptlight.arrays import Array
from conceptlight.errors import InputError, did_you_mean, some_of
from conceptlight.io.tables import Table
from conceptlight.io.text import as_meant
from conceptlight.serving.name_tables import plain_key

log = logging.getLogger("conceptlight")

USUAL_NAME = "groups.csv"
_COLUMNS = {"class": ("class name", "label"), "group": ("coarse class", "superclass")}


def read_groups(path: Path, key: str, class_names: Sequence[str]) -> Array:
    """[C]. The table may list further classes, as it does when a run takes only some."""
    table, exact, loose = Table.read(path, key, _COLUMNS), dict[str, str](), dict[str, set[str]]()
    for line, cells in table.rows():
        name, group = (as_meant(cells[column]) for column in table.columns)
        if name and (group := plain_key(group) if group else ""):
            if exact.setdefault(name, group) != group:
                raise InputError(f"{path}, line {line}: {name!r} is in two groups. Keep one of its rows.")
            loose.setdefault(plain_key(name), set()).add(group)
    found = {name: {exact[name]} if name in exact else loose.get(plain_key(name), set()) for name in class_names}
    if missing := [name for name, groups in found.items() if len(groups) != 1]:
        hint = did_you_mean(missing[0], exact.keys() - found.keys()).replace("Did you mean", "Is it the row")
        raise InputError(f"{path} gives no group for {some_of(missing, 3)}.{hint} Give each class one row.")
    return np.array([groups.copy().pop() for groups in found.values()])


def found_groups(root: Path, key: str, class_names: Sequence[str]) -> Array | None:
    """A file of the usual name that lacks the two columns is about something else, such as patients."""
    with suppress(InputError):
        Table.read(root / USUAL_NAME, key, _COLUMNS)
        try:
            return read_groups(root / USUAL_NAME, key, class_names)
        except InputError as error:
            log.warning("%s Until then, the coherence of sets is not measured.", error)
    return None
