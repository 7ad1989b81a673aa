"""Keeping outputs out of the folders that a dataset's images are listed from."""

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from conceptlight.errors import InputError
from conceptlight.io.walking import entries, is_folder, is_passed_over


def refuse_inside_data(config: Mapping[str, Any], folders: Iterable[Path], what: str, option: str) -> None:
    """`config` is a resolved one. `folders` would hold the output that messages call `what`, and `option` moves."""
    places = [place for folder in folders for place in _ways_to(folder)]
    for key, root in _listed_roots(config.get("data"), "data"):
        if any(_is_listed(place, top) for top in _with_linked_folders(root) for place in places):
            raise InputError(
                f"{what} would lie inside {key}, where it would be taken for data. Pass {option} outside {root}."
            )


def refuse_file_inside_data(config: Mapping[str, Any], file: Path, option: str) -> None:
    """One that lies in a root itself is in no class."""
    folder = file.expanduser().parent
    if all(_real(folder) != _real(root) for _, root in _listed_roots(config.get("data"), "data")):
        refuse_inside_data(config, [folder], str(file), option)


def _listed_roots(data: Any, key: str) -> Iterator[tuple[str, Path]]:
    """Where a table names the images, nothing else is read, so its folder may hold anything."""
    if not isinstance(data, Mapping) or not isinstance(arguments := data.get("init_args"), Mapping):
        return
    for name, part in arguments.items():
        yield from _listed_roots(part, f"{key}.{name}")
    if isinstance(given := arguments.get("root"), str) and os.path.isdir(root := Path(given).expanduser()):  # noqa: PTH112
        reads_tables = str(data.get("class_path")).endswith(".ImageFolderDataModule")
        labels = arguments.get("labels")
        if not (reads_tables and (labels or (labels is None and _has_label_table(root)))):
            yield f"{key}.root", root


def _has_label_table(root: Path) -> bool:
    with suppress(InputError):
        return any(entry.name.lower() == "labels.csv" for entry in entries(root))
    return False


def _with_linked_folders(root: Path) -> list[Path]:
    """A split or a class may be a link. Classes are not searched for more, since that takes as long as a listing."""
    found = [_real(root)]
    with suppress(InputError):
        top = [entry for entry in entries(root) if is_folder(entry)]
        splits = [entry for entry in top if entry.name.lower().startswith(("train", "val", "test"))]
        below = (entry for split in splits for entry in entries(split))
        found += [_real(Path(entry)) for entry in (*top, *below) if entry.is_symlink() and is_folder(entry)]
    return found


def _ways_to(folder: Path) -> list[Path]:
    """Where it really is, and where it seems to be to a listing that follows a link on the way."""
    given = Path(os.path.abspath(folder.expanduser()))  # noqa: PTH100 (`resolve` would follow the links)
    links = [each for each in (given, *given.parents) if os.path.islink(each)]  # noqa: PTH114
    return [_real(folder.expanduser()), *(_real(link.parent) / given.relative_to(link.parent) for link in links)]


def _is_listed(place: Path, top: Path) -> bool:
    steps = [each for each in (place, *place.parents) if top in each.parents]
    return place.is_relative_to(top) and not any(map(is_passed_over, steps))


def _real(path: Path) -> Path:
    """`Path.resolve` raises at a loop of links."""
    return Path(os.path.realpath(path))
