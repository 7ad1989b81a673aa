"""What was learnt of a dataset's files, kept between runs so that a file is read again only once it has changed."""

import hashlib
import os
import sqlite3
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress

import PIL
from filelock import FileLock

from conceptlight import distributed
from conceptlight.io.files import default_cache
from datamodules.catalog import ImageFile, Picture

_VERSION = 1  # Raise it with any change in what a scan or the search for copies gives.
_COARSEST_CLOCK_NS = 2 * 10**9


class ScanCache:
    """Values under a name, each valid for one stamp. A cache that cannot be read or written only costs time."""

    def __init__(self, database: sqlite3.Connection | None) -> None:
        self._database = database

    def get(self, name: bytes, stamp: str | None) -> bytes | None:
        with suppress(sqlite3.Error):
            if self._database and stamp:
                found = self._database.execute("SELECT value FROM known WHERE name = ? AND stamp = ?", (name, stamp))
                return (found.fetchone() or [None])[0]
        return None

    def put(self, entries: Iterable[tuple[bytes, str | None, bytes]]) -> None:
        if self._database:
            with suppress(sqlite3.Error), self._database:
                self._database.executemany("REPLACE INTO known VALUES (?, ?, ?)", (each for each in entries if each[1]))


@contextmanager
def cache_of(paths: Sequence[str]) -> Iterator[ScanCache]:
    """That of the folder which holds these absolute paths. Other processes wait, and then find the work done."""
    try:
        folder = os.path.commonpath([min(paths), max(paths)])
    except ValueError:  # There are no files, or they lie on two drives.
        folder = ""
    file = default_cache() / "images" / f"{hashlib.sha256(os.fsencode(folder)).hexdigest()[:16]}-{_VERSION}.sqlite"
    with ExitStack() as stack:
        try:
            file.parent.mkdir(parents=True, exist_ok=True)
            stack.enter_context(FileLock(file.with_suffix(".lock")))
            database = stack.enter_context(closing(sqlite3.connect(file)))
            database.execute("CREATE TABLE IF NOT EXISTS known (name BLOB PRIMARY KEY, stamp TEXT, value BLOB)")
        except (OSError, NotImplementedError, sqlite3.Error):
            database = None
        yield ScanCache(database)


def remembered(pictures: Sequence[Picture], how: str, work: Callable[[Sequence[int]], list[bytes]]) -> list[bytes]:
    """What `work` makes of each picture's pixels. It gets the rows of new and changed files, and of all but files.

    Every rank calls this, and `work`. `how` stands for all else that decides the result.
    """
    files = {row: each for row, each in enumerate(pictures) if isinstance(each, ImageFile)}
    paths = {row: os.path.abspath(file.location) for row, file in files.items()}  # noqa: PTH100 (speed)
    entries: dict[int, tuple[bytes, str | None]] = {}

    def look_up() -> dict[int, bytes]:
        for row, file in files.items():
            name = ascii((paths[row], file.box, file.ranges, how, PIL.__version__)).encode()
            entries[row] = hashlib.sha256(name).digest(), stamp_of(paths[row])
        with cache_of([*paths.values()]) as cache:
            return {row: known for row, entry in entries.items() if (known := cache.get(*entry))}

    found = distributed.on_first_rank(look_up) if files else {}
    if missing := [row for row in range(len(pictures)) if row not in found]:
        found |= dict(zip(missing, work(missing), strict=True))
        if entries:
            with cache_of([*paths.values()]) as cache:
                cache.put((*entries[row], found[row]) for row in missing if row in entries)
    return [found[row] for row in range(len(pictures))]


def stamp_of(path: str) -> str | None:
    """It changes with the contents: an editor can keep a file's size and its date, but not the time of its inode.

    A file that was written just now has none, since it may be written again within one tick of the clock.
    """
    try:
        status = os.stat(path)  # noqa: PTH116
    except (OSError, ValueError):
        return None
    times = status.st_mtime_ns, status.st_ctime_ns
    is_fresh = any(abs(time.time_ns() - each) < _COARSEST_CLOCK_NS for each in times)
    return None if is_fresh else f"{status.st_size} {status.st_ino} {times}"
