"""The layout with a folder for each class, perhaps within a folder for each split."""

import re
from collections.abc import Sequence
from pathlib import Path

from conceptlight.errors import InputError, some_of
from conceptlight.io.text import tidy_name
from conceptlight.io.walking import Entry, entries, files_under, is_folder, is_image
from datamodules.catalog import Catalog, ImageFile, Sample
from datamodules.splits import SPLIT_NAMES, roles_of

_TABLES = (".csv", ".json", ".jsonl")
_SPLIT_WORD = re.compile(rf"(?<![a-z])({'|'.join(SPLIT_NAMES)}|eval|holdout)(set|data|images)?(?![a-z])")


def read_class_folders(root: Path) -> Catalog:
    top = entries(root)
    split_folders = _split_folders(root, [entry for entry in top if is_folder(entry)])
    listings = {name: entries(folder) for name, folder in split_folders.items()} or {"train": top}
    roles = roles_of([name for name, listing in listings.items() if any(map(is_folder, listing))])
    classes = [(roles[name], entry) for name, listing in listings.items() for entry in listing if is_folder(entry)]
    used = {*split_folders.values(), *(entry for _, entry in classes)}
    # Tables beside the folders are labels, not lost images.
    used.update(entry for entry in top if entry.name.lower().endswith(_TABLES))
    looked_at = dict.fromkeys(entry for listing in (top, *listings.values()) for entry in listing)
    skipped = [entry.path for entry in looked_at if entry not in used]

    names = sorted({tidy_name(folder.name) for _, folder in classes})
    labels = {name: label for label, name in enumerate(names)}
    samples = []
    for split, folder in classes:
        label = labels[tidy_name(folder.name)]
        for entry in files_under(folder):
            if is_image(entry):
                samples.append(Sample(ImageFile(entry.path), label, split))
            else:
                skipped.append(entry.path)
    return Catalog(names, samples, skipped=skipped)


def _split_folders(root: Path, folders: Sequence[Entry]) -> dict[str, Entry]:
    """Under "train", "val" and "test". There are none if the folders are classes."""
    found: dict[str, Entry] = {}
    nested = [folder for folder in folders if _looks_like_a_split(folder) and any(map(is_folder, entries(folder)))]
    for folder in folders:
        if (name := SPLIT_NAMES.get(folder.name.lower())) and found.setdefault(name, folder) is not folder:
            raise InputError(f"{root} has both {found[name].name}/ and {folder.name}/. Merge them, or move one away.")
    if "train" not in found:
        if lone := next((folder for folder in found.values() if folder in nested), None):
            raise InputError(f"{root} has {lone.name}/ but no train/. Put the training images in train/<class>/.")
        # Folders such as seg_train/ and seg_test/ would otherwise be learnt as two classes.
        if {"train" in folder.name.lower() for folder in nested} == {True, False}:
            raise InputError(
                f"The folders of {root} look like splits, not classes: {some_of([each.name for each in nested])}. "
                "Name them train, val and test."
            )
        return {}
    if len(found) == 1 and found["train"] not in nested:
        return {}  # Here "train" is a class, beside "bus" and "car".
    return {name: found[name] for name in ("train", "val", "test") if name in found}


def _looks_like_a_split(folder: Entry) -> bool:
    return bool(_SPLIT_WORD.search(folder.name.lower()))
