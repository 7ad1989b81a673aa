"""Finding the image files under a folder. Paths stay strings here: a million `Path` objects take half a gigabyte."""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from conceptlight.errors import InputError
from conceptlight.io.images import has_image_name, starts_like_an_image
from conceptlight.io.limits import MOST_NESTING
from conceptlight.io.own_files import recorded_pictures
from conceptlight.io.text import tidy_name

Entry = os.DirEntry[str]

_OF_A_RUN = ("state.json", "config.yaml")
_LITTER = re.compile(
    r"\..*|__macosx|__pycache__|(eh)?thumbs\.db|desktop\.ini|icon\r|@eadir|lost\+found"
    r"|\$recycle\.bin|system volume information|.*:zone\.identifier",
    re.IGNORECASE,
)


def entries(folder: str | os.PathLike[str], only: Callable[[Entry], bool] | None = None) -> list[Entry]:
    """In one order on every system, and without what file managers leave behind, run folders and our own pictures."""
    try:
        with os.scandir(folder) as listing:
            kept = [entry for entry in filter(only, listing) if not is_passed_over(entry)]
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
        if entry.is_dir() and all(os.path.isfile(f"{os.fspath(entry)}/{name}") for name in _OF_A_RUN):  # noqa: PTH113
            return not any(has_image_name(path.name) for path in Path(entry).iterdir())
    return False


def is_folder(entry: Entry) -> bool:
    try:
        return entry.is_dir()
    except OSError as error:
        raise InputError(f"{entry.path} is a link that cannot be followed ({error.strerror}). Remove it.") from error


def count_folders(folder: str | os.PathLike[str]) -> int:
    """Without a look into each, which `entries` takes. A folder that cannot be listed has none."""
    with suppress(OSError), os.scandir(folder) as listing:
        return sum(entry.is_dir() and not _LITTER.fullmatch(entry.name) for entry in listing)
    return 0


def is_image(entry: Entry) -> bool:
    """By its name, or else by its first bytes. A link to nothing counts, so that it is named among the unreadable."""
    if entry.is_file():
        return has_image_name(entry.name) or starts_like_an_image(entry.path)
    return has_image_name(entry.name) and not Path(entry.path).exists()


def files_under(folder: Entry) -> Iterator[Entry]:
    """At any depth, through links too."""
    if not is_folder(folder):
        yield folder
        return
    top = Path(folder.path).resolve()
    waiting, seen = [folder], set[Path]()
    while waiting:
        if not is_folder(entry := waiting.pop()):
            yield entry
            continue
        require_shallow(entry.path, folder.path)
        real = Path(entry.path).resolve()
        if real in seen or real in top.parents:
            raise InputError(f"{entry.path} is a link to a folder that holds it or is listed already. Remove the link.")
        seen.add(real)
        waiting += reversed(entries(entry.path))


def require_shallow(folder: str, top: str) -> None:
    if folder.count(os.sep) - top.count(os.sep) > MOST_NESTING:
        raise InputError(f"{top} has folders over {MOST_NESTING} levels deep, which is the limit. Flatten it.")


def images_under(entry: Entry) -> Iterator[str]:
    """As far as they can be reached: for a folder that need not be data."""
    with suppress(InputError):
        yield from (each.path for each in files_under(entry) if is_image(each))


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
