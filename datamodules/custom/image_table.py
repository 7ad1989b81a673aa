"""A table with a row for some of a dataset's images, whose paths are matched as those of a label table are."""

import logging
import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from conceptlight.errors import InputError, some_of
from conceptlight.io.tables import plain
from conceptlight.io.text import as_meant, printable
from datamodules.catalog import Catalog, file_of
from datamodules.custom.cells import LABEL_HEADINGS
from datamodules.custom.label_table import LabelTable, NamesNoImagesError
from datamodules.custom.named_files import NamedFiles
from datamodules.custom.reading_settings import Hints
from datamodules.custom.subjects import names_a_subject

log = logging.getLogger("conceptlight")

_ABOUT_THE_DATASET = {
    *map(plain, LABEL_HEADINGS),
    "classid",
    "labelid",
    "target",
    "isvalid",
    "fold",
    "id",
    "index",
    "unnamed:0",
}
_ABOUT_THE_DATASET |= {word + ending for word in ("note", "remark", "comment") for ending in ("", "s")}


class ImageTable(NamedTuple):
    """
    Attributes:
        row_of: For each sample of the catalog, its row, or -1.
        columns: The cells under each heading that says something of how an image looks.
        lines: Each row's line in the file.
    """

    row_of: list[int]
    columns: dict[str, list[str]]
    lines: Sequence[int]


def read_image_table(path: Path, key: str, catalog: Catalog, root: Path | None) -> ImageTable:
    """The file that the setting `key` names. Rows of images that the run leaves out are passed over."""
    paths = [os.path.abspath(file.location) if (file := file_of(each)) else "" for each in catalog.samples]  # noqa: PTH100
    if not all(paths):
        raise InputError(f"{key} needs images that are files, and this dataset's are not. Unset it.")
    files = NamedFiles(root or Path(os.path.commonpath(paths)))
    try:
        table = LabelTable(path, files, Hints(), found=False, key=key)
    except NamesNoImagesError as error:
        raise InputError(
            f"No column of {path} names the images, such as {paths[0]}. {key} needs a column of their paths, and one "
            "for each concept."
        ) from error
    rows, blank, label = dict[str, int](), [""] * len(table.names), table.table.column(*LABEL_HEADINGS)
    hints = zip(table.splits[1] or blank, blank if label is None else table.cells.columns[label], strict=True)
    for row, (name, hint) in enumerate(zip(table.names, hints, strict=True)):
        try:
            found = os.path.abspath(table.locate(as_meant(name), *hint))  # noqa: PTH100
        except LookupError as error:
            raise InputError(f"{table.place(row)}: {error}. Give the path from data.root.") from error
        if not name or not os.path.isfile(found):  # noqa: PTH113
            raise InputError(f"{table.place(row)}: there is no image {name!r:.200}. Mend the path, or remove the row.")
        if rows.setdefault(found, row) != row:
            raise InputError(f"{table.place(row)}: {name} stands twice. Keep one row.")
    row_of = [rows.get(each, -1) for each in paths]
    classes = [(row, plain(catalog.class_names[each.label])) for row, each in zip(row_of, catalog.samples, strict=True)]
    return ImageTable(row_of, _of_the_looks(table, [pair for pair in classes if pair[0] >= 0]), table.cells.lines)


def _of_the_looks(table: LabelTable, classes: Sequence[tuple[int, str]]) -> dict[str, list[str]]:
    """A label table may serve as it is, so its classes, splits, subjects and notes are left out."""
    cells, columns, unused = table.cells, dict[str, list[str]](), list[str]()
    others = (
        _ABOUT_THE_DATASET | {name for _, name in classes} | {plain(cells.header[each]) for each in table.splits[0]}
    )
    for place, values in cells.values.items():
        heading, own = " ".join(as_meant(cells.header[place]).split()), cells.columns[place]
        is_the_class = all(plain(own[row]) == name for row, name in classes)
        if is_the_class or plain(heading) in others or names_a_subject(heading) or values == {""}:
            unused += [repr(heading)] * bool(heading)
        elif not heading or (len(table.table.header) > 1 and heading == f"column {place + 1}"):
            if own != [str(row) for row in range(len(own))]:  # The index that pandas writes
                raise InputError(f"{table.path}: column {place + 1} has values but no heading. Name its concept.")
        elif plain(heading) in map(plain, columns):
            raise InputError(f"{table.path} has two columns named {heading!r}. Rename one.")
        else:
            columns[heading] = own
    if unused:
        log.info("%s: these columns are not taken for concepts: %s.", table.path, printable(some_of(unused, 10)))
    return columns
