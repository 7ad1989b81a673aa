"""Finding the image files under a folder. Paths stay strings here: a million `Path` objects take half a gigabyte."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from conceptlight.errors import InputError
from conceptlight.io.images import has_image_name, starts_like_an_image
from conceptlight.io.own_files import recorded_pictures
from conceptlight.io.text import tidy_name

Entry = os.DirEntry[str]

_LITTER = re.compile(
    r"\..*|__macosx|__pycache__|(eh)?thumbs\.db|desktop\.ini|icon\r|@eadir|lost\+found"
    r"|\$recycle\.bin|system volume information|.*:zone\.identifier",
    re.IGNORECASE,
)


def entries(folder: str | os.PathLike[str]) -> list[Entry]:
    """In one order on every system, and without what file managers leave behind, run folders and our own pictures."""
    try:
        with os.scandir(folder) as listing:
            kept = [entry for entry in listing if not is_passed_over(entry)]
    except OSError as error:
        raise InputError(f"Cannot list {os.fspath(folder)} ({error.strerror}). Check its permissions.") from error
    if ours := recorded_pictures(Path(folder)):
        kept = [entry for entry in kept if entry.name not in ours]
    return sorted(kept, key=lambda entry: (tidy_name(entry.name), entry.name))


def is_passed_over(entry: Entry | Path) -> bool:
    """Litter, or a run, whose thumbnails and figures are no data. A folder that has images of its own is no run."""
    if _LITTER.fullmatch(entry.name):
        return True
    with suppress(OSError):
        if entry.is_dir() and all(Path(entry, name).is_file() for name in ("state.json", "config.yaml")):
            return not any(has_image_name(path.name) for path in Path(entry).iterdir())
    return False


def is_folder(entry: Entry) -> bool:
    try:
        return entry.is_dir()
    except OSError as error:
        raise InputError(f"{entry.path} is a link that cannot be followed ({error.strerror}). Remove it.") from error


def is_image(entry: Entry) -> bool:
    """By its name, or else by its first bytes. A link to nothing counts, so that it is named among the unreadable."""
    if entry.is_file():
        return has_image_name(entry.name) or starts_like_an_image(entry.path)
    return has_image_name(entry.name) and not Path(entry.path).exists()


def files_under(folder: Entry) -> Iterator[Entry]:
    """At any depth, through links too."""
    top = Path(folder.path).resolve()
    waiting, seen = [folder], set[Path]()
    while waiting:
        if not is_folder(entry := waiting.pop()):
            yield entry
            continue
        real = Path(entry.path).resolve()
        if real in seen or real in top.parents:
            raise InputError(f"{entry.path} is a link to a folder that holds it or is listed already. Remove the link.")
        seen.add(real)
        waiting += reversed(entries(entry.path))


def image_files(paths: Iterable[str]) -> tuple[list[str], list[str]]:
    """The images among these files and under these folders, and the other files there.

    A file that is named is always taken, so that it gets an answer or an error.
    """
    images, skipped = [], list[str]()
    for path in map(os.path.expanduser, paths):
        if not Path(path).is_dir():
            images.append(path)
            continue
        before = len(images)
        for entry in (entry for top in entries(path) for entry in files_under(top)):
            (images if is_image(entry) else skipped).append(entry.path)
        if len(images) == before:
            raise InputError(f"{path} holds no image. Name image files, or a folder of them.")
    return images, skipped
