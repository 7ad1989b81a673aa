"""How a run of format 1 read its folder. Such a run goes on with the images and the classes that it was begun with."""

from dataclasses import replace
from pathlib import Path

from conceptlight.errors import InputError
from conceptlight.io.limits import LARGE
from conceptlight.io.tables import Table
from conceptlight.io.text import tidy_name
from conceptlight.io.walking import entries, files_under, is_folder, is_image
from datamodules.catalog import Catalog, ImageFile, Sample
from datamodules.custom.cells import LABEL_HEADINGS
from datamodules.custom.label_table import PATH_HEADINGS
from datamodules.custom.layout import LABEL_TABLE
from datamodules.custom.listed_rows import Listed, catalog_of
from datamodules.custom.named_files import NamedFiles
from datamodules.custom.subjects import find_subjects
from datamodules.custom.words import as_name
from datamodules.splits import SPLIT_NAMES, roles_of


def read_format_1(root: Path, table: Path | None, group: str | bool | None, skips_unreadable: bool) -> Catalog:
    table = table or next((Path(entry) for entry in entries(root) if entry.name.lower() == LABEL_TABLE), None)
    catalog = _from_table(table, root, group) if table else _from_folders(root)
    pairs = zip(catalog.samples, catalog.files(), strict=True)
    # HEIC was unreadable then.
    kept = [one for one, file in pairs if not (skips_unreadable and file.path.suffix.lower() in (".heic", ".heif"))]
    return replace(catalog, samples=kept)


def _from_table(path: Path, root: Path, group: str | bool | None) -> Catalog:
    table = Table.read(path, "data.labels", {"path": PATH_HEADINGS, "label": LABEL_HEADINGS}, LARGE)
    columns = [*zip(*(cells for _, cells in table.rows()), strict=True)] or [()] * len(table.header)
    names, labels = (columns[place] for place in table.columns)
    others = (own for place, own in enumerate(columns) if place not in table.columns)
    splits = next((own for own in others if all(cell.lower() in SPLIT_NAMES for cell in own)), None)
    splits = splits if (place := table.column("split")) is None else columns[place]
    groups = columns[place] if isinstance(group, str) and (place := table.column(group)) is not None else None
    (_, subjects), files, rows = find_subjects(table, columns, labels, group is None), NamedFiles(root), {}
    for row, (name, label) in enumerate(zip(names, labels, strict=True)):
        if not (split := SPLIT_NAMES.get(splits[row].lower() if splits else "train")):
            raise InputError(f"{path} has changed since the run was begun.")
        own_group = as_name(groups[row].casefold()) if groups else None
        rows[files.at(files.root, name)] = Listed(as_name(label), split, own_group, subjects.get(row))
    return catalog_of(rows)


def _from_folders(root: Path) -> Catalog:
    top = entries(root, only=is_folder)
    splits = {split: entries(each, only=is_folder) for each in top if (split := SPLIT_NAMES.get(each.name.lower()))}
    if "train" not in splits or (len(splits) == 1 and not splits["train"]):
        splits = {"train": top}
    roles = roles_of([split for split, folders in splits.items() if folders])
    folders = [(roles[split], each) for split in ("train", "val", "test") for each in splits.get(split, [])]
    labels = {name: label for label, name in enumerate(sorted({tidy_name(each.name) for _, each in folders}))}
    samples = [
        Sample(ImageFile(entry.path), labels[tidy_name(folder.name)], role)
        for role, folder in folders
        for entry in files_under(folder)
        if is_image(entry)
    ]
    return Catalog(list(labels), samples)
