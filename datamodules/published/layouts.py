"""What the readers of published datasets share: finding their pieces, and listing them quickly."""

import json
import logging
import os
from collections import Counter
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

from conceptlight.errors import InputError, some_of
from conceptlight.io.walking import entries, is_folder
from datamodules.catalog import ImageFile, Sample, Split

log = logging.getLogger("conceptlight")

T = TypeVar("T")

RESTORE = "Restore it from the official archive."
CONCEPT_TABLE = "concepts.csv"
EXTENSIONS = (".jpg", ".jpeg", ".png", ".webp")

_DEEPEST_CLASS = 3


def given_root(root: Path | None, key: str, expected: str) -> Path:
    if root is None:
        raise InputError(f"No dataset was given. Pass --{key}.root DIR, where DIR holds {expected}.")
    if not (root := Path(root).expanduser()).is_dir():
        raise InputError(f"There is no folder {root}. Point --{key}.root at a folder that holds {expected}.")
    return root


def not_found(entry: str, root: Path, key: str, expected: str) -> InputError:
    return InputError(f"There is no {entry} in {root}. Point --{key}.root at a folder that holds {expected}.")


def folder_with(entry: str, root: Path | None, subfolders: Sequence[str], key: str, expected: str) -> Path:
    """`root`, or the first of its `subfolders`, whichever holds `entry`. It may be a glob pattern."""
    root = given_root(root, key, expected)
    for folder in (root, *(root / name for name in subfolders)):
        if any(folder.glob(entry)):
            return folder
    raise not_found(entry, root, key, expected)


def find(root: Path, *names: str, depth: int = 2) -> Path | None:
    """The first of `names` that lies in `root`, or else in the nearest folder at most `depth` levels below it."""
    for level in range(depth + 1):
        for name in names:
            paths = sorted(path for path in root.glob("[!._]*/" * level + name) if path.exists())
            if len(paths) > 1:
                raise InputError(f"{root} holds {name} twice, as {paths[0]} and {paths[1]}. Name a root with only one.")
            if paths:
                return paths[0]
    return None


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read {path} ({error}). {RESTORE}") from error


def read_lines(path: Path, parse: Callable[[str], T]) -> Iterator[T]:
    """Every line that is not blank, stripped and parsed. `parse` refuses one with a ValueError or a LookupError."""
    try:
        with path.open(encoding="utf-8-sig") as lines:
            for number, line in enumerate(lines, start=1):
                try:
                    if line := line.strip():
                        yield parse(line)
                except (LookupError, ValueError) as error:
                    raise InputError(f"{path}, line {number}: cannot make sense of {line[:80]!r}. {RESTORE}") from error
    except (OSError, UnicodeDecodeError) as error:
        raise InputError(f"Cannot read {path} ({error}). {RESTORE}") from error


def images_by_folder(root: Path, expected: tuple[str, ...] = ()) -> dict[str, list[str]]:
    """The sorted names of the images in each folder that has some, by its path from `root`. Its own are under "".

    No image is opened or even asked for its size, since ImageNet has over a million. Other files are named in a
    warning, unless they end in one of `expected`.
    """
    found, skipped, folders = {}, [], [""]
    for folder in folders:
        images = []
        for entry in entries(root / folder):
            if entry.name.lower().endswith(EXTENSIONS):
                images.append(entry.name)
            elif is_folder(entry):
                folders.append(f"{folder}/{entry.name}".lstrip("/"))
                if folders[-1].count("/") >= _DEEPEST_CLASS:
                    raise InputError(f"{entry.path} lies too deep for a class folder. If it is a link, remove it.")
            elif not entry.name.endswith(expected):
                skipped.append(entry.path)
        if images:
            found[folder] = images
    if skipped:
        log.warning("Skipped, as no image: %s.", some_of(skipped, 3))
    return dict(sorted(found.items()))


def samples_in(folder: Path, labelled: Iterable[tuple[str, int]], split: Split) -> list[Sample]:
    """From pairs of a path within `folder` and a label."""
    prefix = f"{folder}{os.sep}"
    return [Sample(ImageFile(prefix + name), label, split) for name, label in labelled]


def check_folders(root: Path, folders: Iterable[str], known: Container[str], classes: str) -> None:
    """`classes` says what the folders should be named after."""
    if unknown := [str(root / folder) for folder in folders if folder not in known]:
        raise InputError(
            f"These folders hold images, and are not named after {classes}: {some_of(unknown, 3)}. "
            "Rename them, or move the images."
        )


def samples_by_folder(
    root: Path, images: dict[str, list[str]], labels: dict[str, int], split: Split, classes: str
) -> list[Sample]:
    """From what `images_by_folder` found, with a label for each folder."""
    check_folders(root, images, labels, classes)
    labelled = ((f"{folder}/{name}", labels[folder]) for folder, names in images.items() for name in names)
    return samples_in(root, labelled, split)


def read_class_folders(folders: dict[Split, Path]) -> tuple[list[str], list[Sample]]:
    """The class names and the samples, where each split has a folder for each class."""
    images = {split: images_by_folder(folder) for split, folder in folders.items()}
    labels = {name: label for label, name in enumerate(sorted(set().union(*images.values()) - {""}))}
    return list(labels), [
        sample
        for split, folder in folders.items()
        for sample in samples_by_folder(folder, images[split], labels, split, "a class")
    ]


def report_left_out(dataset: str, counts: Counter[str]) -> None:
    if counts := +counts:
        log.info("Left out of %s: %s.", dataset, ", ".join(f"{n:,} {what}" for what, n in counts.items()))
