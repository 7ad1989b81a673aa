"""Reading every image once: whether it decodes, a digest of its bytes, the values that it uses, and its sketch."""

import hashlib
import os
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import Self, TypeVar

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from threadpoolctl import threadpool_limits

from conceptlight import distributed
from conceptlight.arrays import Array
from conceptlight.copies import prints
from conceptlight.copies.search import Copy, Originals
from conceptlight.images import UnreadableImageError, deep_extent, frame_of, glance_at
from conceptlight.pixel_ranges import Extent
from conceptlight.progress import progress_bar
from datamodules.catalog import ImageFile, InMemory, Picture, source_of
from datamodules.scan_cache import cache_of, stamp_of

T = TypeVar("T")

_IMAGES_A_TASK = 32
_TASKS_AT_ONCE = 64  # A pool keeps every task that it is given, and its result.
_MOST_THREADS = 16
_LARGE_PIXELS = 16_000_000
_ONE_LARGE_IMAGE = threading.Lock()  # Each takes about 12 bytes a pixel while it is read.

_EXTENT = np.dtype([("is_deep", bool), ("is_float", bool), ("low", np.float32), ("high", np.float32)])
_RECORD = np.dtype([("content", np.uint64, 2), ("area", np.uint32), ("extent", _EXTENT), ("sketch", prints.SKETCH)])


@dataclass(frozen=True, eq=False)
class Scan:
    """Of N pictures. Those that are not files are opened only when their sketch is asked for.

    Attributes:
        unreadable: By row, the file and the reason.
    """

    pictures: Sequence[Picture]
    unreadable: dict[int, str]
    _records: Array

    @classmethod
    def of(cls, pictures: Iterable[Picture]) -> Self:
        sources = [source_of(picture) for picture in pictures]
        scan = cls(sources, {}, np.zeros(len(sources), _RECORD))
        for row, picture in enumerate(sources):
            if not isinstance(picture, ImageFile) and not hasattr(picture, "seed"):
                scan._records["content"][row] = _digest(picture.identity().encode())
            if isinstance(picture, InMemory) and (extent := deep_extent(picture.image)):
                scan._records["extent"][row] = (True, *extent)
        if scan._paths:
            scan._read_files()
        return scan

    @property
    def contents(self) -> Array:
        """uint64 [N, 2], a digest of each. It is 0 for an unreadable file, and for what is drawn from a seed."""
        return self._records["content"]

    @property
    def areas(self) -> Array:
        return self._records["area"]

    def extents(self) -> dict[int, Extent]:
        """By row, of the images with more than 8 bits a channel."""
        extents = self._records["extent"]
        return {row: Extent(*extents[row].tolist()[1:]) for row in np.flatnonzero(extents["is_deep"]).tolist()}

    def sketches(self, rows: Sequence[int]) -> Array:
        found = self._records["sketch"][list(rows)]
        places = [place for place, row in enumerate(rows) if row not in self._paths]
        made = self._through(prints.sketches, [rows[place] for place in places], "sketching images")
        found[places] = np.array(list(made), prints.SKETCH)
        return found

    def originals_among(self, originals: Originals, rows: Sequence[int]) -> list[list[Copy]]:
        return list(self._through(originals.of, rows, "looking for copies"))

    def sets_of_copies(self) -> Array:
        """[N], a number that the files of one photo share."""
        stamp = hashlib.sha256(self.contents.tobytes()).hexdigest()
        with cache_of(list(self._paths.values())) as cache:
            if (known := cache.get(f"copies among {len(self.pictures)}".encode(), stamp)) is None:
                known = np.array(self._pairs(), np.int64).tobytes()
                cache.put([(f"copies among {len(self.pictures)}".encode(), stamp, known)])
        pairs = np.frombuffer(known, np.int64).reshape(-1, 2)
        graph = coo_array((np.ones(len(pairs)), tuple(pairs.T)), shape=(len(self.pictures),) * 2)
        return connected_components(graph, directed=False)[1]

    def _pairs(self) -> list[tuple[int, int]]:
        known = np.flatnonzero(self.contents.any(axis=1))
        _, firsts, inverse = np.unique(self.contents[known], axis=0, return_index=True, return_inverse=True)
        same = np.stack([known, known[firsts[inverse.ravel()]]], axis=1)
        pairs = [(one, other) for one, other in same[same[:, 0] != same[:, 1]].tolist()]
        rows = np.sort(known[firsts]).tolist()
        sketches = self.sketches(rows)
        originals = Originals(sketches["print"], sketches["outline"])

        def search(places: Sequence[int]) -> list[list[Copy]]:
            return originals.of(self._thumbnails([rows[place] for place in places]), places)

        for row, copies in zip(rows, _in_threads(search, range(len(rows)), "looking for copies"), strict=True):
            pairs += [(row, rows[each.original]) for each in copies]
        return pairs

    @cached_property
    def _paths(self) -> dict[int, str]:
        files = ((row, each) for row, each in enumerate(self.pictures) if isinstance(each, ImageFile))
        return {row: os.path.abspath(file.location) for row, file in files}  # noqa: PTH100 (speed)

    def _read_files(self) -> None:
        with cache_of(list(self._paths.values())) as cache:
            changed = []
            for row, path in self._paths.items():
                name, stamp = os.fsencode(f"{path} {getattr(self.pictures[row], 'box', None)}"), stamp_of(path)
                if (known := cache.get(name, stamp)) is None:
                    changed.append((row, name, stamp))
                else:
                    self._records[row] = np.frombuffer(known, _RECORD)[0]
            done = zip(changed, _in_threads(self._read, [row for row, _, _ in changed], "checking images"), strict=True)
            while some := list(islice(done, _IMAGES_A_TASK * _TASKS_AT_ONCE)):  # So that an interruption loses little.
                cache.put(
                    (name, stamp, self._records[row].tobytes()) for (row, name, stamp), is_read in some if is_read
                )

    def _read(self, rows: Sequence[int]) -> list[bool]:
        thumbnails = {}
        for row in rows:
            file = self.pictures[row]
            assert isinstance(file, ImageFile)
            try:
                thumbnails[row], area, extent = _glance(file)
            except UnreadableImageError as error:
                self.unreadable[row] = f"{file.location} ({error.reason})"
                continue
            with file.path.open("rb") as stream:
                content = _digest(hashlib.file_digest(stream, "sha256").digest() + repr(file.box).encode())
            self._records["content"][row], self._records["area"][row] = content, area
            if extent:
                self._records["extent"][row] = (True, *extent)
        if thumbnails:
            self._records["sketch"][list(thumbnails)] = prints.sketches(np.stack(list(thumbnails.values())))
        return [row in thumbnails for row in rows]

    def _thumbnails(self, rows: Sequence[int]) -> Array:
        pictures = (self.pictures[row] for row in rows)
        return np.stack([_glance(p)[0] if isinstance(p, ImageFile) else prints.thumbnail(p.open()) for p in pictures])

    def _through(self, work: Callable[[Array], Iterable[T]], rows: Sequence[int], title: str) -> Iterator[T]:
        return _in_threads(lambda some: work(self._thumbnails(some)), rows, title)


def _glance(file: ImageFile) -> tuple[Array, int, Extent | None]:
    _, _, width, height = frame_of(file.location)
    with _ONE_LARGE_IMAGE if width * height > _LARGE_PIXELS else nullcontext():
        image, extent = glance_at(file.location, file.box, 2 * prints.SIDE)
        return prints.thumbnail(image), int(width * height), extent


def _digest(data: bytes) -> Array:
    return np.frombuffer(hashlib.sha256(data).digest()[:16], "<u8")


def _in_threads(work: Callable[[Sequence[int]], Iterable[T]], rows: Sequence[int], title: str) -> Iterator[T]:
    """`work` gives a result for each of a few rows. The threads share the cores, so BLAS gets no more of its own."""
    if not rows:
        return
    tasks = (rows[start : start + _IMAGES_A_TASK] for start in range(0, len(rows), _IMAGES_A_TASK))
    bar = progress_bar(title, total=len(rows), show=distributed.rank() == 0, unit="image")
    with bar, threadpool_limits(1, "blas"), ThreadPoolExecutor(min(os.cpu_count() or 1, _MOST_THREADS)) as pool:
        while some := list(islice(tasks, _TASKS_AT_ONCE)):
            for task, results in zip(some, pool.map(work, some), strict=True):
                bar.update(len(task))
                yield from results
