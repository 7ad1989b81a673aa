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
from typing import Self, TypeVar, cast

import numpy as np
from threadpoolctl import threadpool_limits

from conceptlight import distributed
from conceptlight.arrays import Array
from conceptlight.copies import prints
from conceptlight.copies.search import Copy, Originals
from conceptlight.copies.sets import LIKELY, SAME_BYTES, SURE
from conceptlight.io.images import UnreadableImageError, deep_extent, frame_of, glance_at
from conceptlight.io.pixel_ranges import WHOLE_RANGES, Extent
from conceptlight.progress import progress_bar
from datamodules.catalog import ImageFile, InMemory, Picture, source_of
from datamodules.checks.scan_cache import cache_of, stamp_of

T = TypeVar("T")

_IMAGES_A_TASK = 32
_TASKS_AT_ONCE = 64  # A pool keeps every task that it is given, and its result.
_MOST_THREADS = 16
_FEWEST_PIXELS = 32 * 32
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
            if isinstance(picture, InMemory):
                scan._records["area"][row] = picture.image.width * picture.image.height
                if extent := deep_extent(picture.image):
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
        made = _in_threads(
            lambda some: prints.sketches(self._thumbnails(some)), [rows[at] for at in places], "sketching"
        )
        found[places] = np.array(list(made), prints.SKETCH)
        return found

    def originals_among(
        self, originals: Originals, rows: Sequence[int], *, are_these: bool = False
    ) -> Iterator[list[Copy]]:
        """For each of these pictures. If the originals `are_these` very rows, none counts as a copy of itself."""

        def search(places: Sequence[int]) -> list[list[Copy]]:
            some = [rows[place] for place in places]
            are_tiny = [0 < area < _FEWEST_PIXELS for area in self.areas[some]]
            return originals.of(self._thumbnails(some), are_tiny, places if are_these else None)

        return _in_threads(search, range(len(rows)), "looking for copies")

    def same_pairs(self) -> Array:
        """[M, 3], as `sets_of` takes them: each repeated file with the first that has its bytes."""
        known = np.flatnonzero(self.contents.any(axis=1))
        _, firsts, inverse = np.unique(self.contents[known], axis=0, return_index=True, return_inverse=True)
        pairs = np.stack([known, known[firsts[inverse.ravel()]], np.full(len(known), SAME_BYTES)], axis=1)
        return pairs[pairs[:, 0] != pairs[:, 1]]

    def similar_pairs(self) -> Array:
        """[M, 3], among the files that differ."""
        name = f"pairs among {len(self.pictures)}".encode()
        stamp = hashlib.sha256(self.contents.tobytes()).hexdigest()
        with cache_of(list(self._paths.values())) as cache:
            if (known := cache.get(name, stamp)) is None:
                known = np.array(list(self._search()), np.int64).tobytes()
                cache.put([(name, stamp, known)])
        return np.frombuffer(known, np.int64).reshape(-1, 3)

    def _search(self) -> Iterator[tuple[int, int, int]]:
        rows = np.setdiff1d(np.flatnonzero(self.contents.any(axis=1)), self.same_pairs()[:, 0]).tolist()
        sketches = self.sketches(rows)
        found = self.originals_among(Originals(sketches["print"], sketches["outline"]), rows, are_these=True)
        for row, copies in zip(rows, found, strict=True):
            yield from ((row, rows[each.original], SURE if each.is_sure else LIKELY) for each in copies)

    @cached_property
    def _paths(self) -> dict[int, str]:
        files = ((row, each) for row, each in enumerate(self.pictures) if isinstance(each, ImageFile))
        return {row: os.path.abspath(file.location) for row, file in files}  # noqa: PTH100 (speed)

    def _read_files(self) -> None:
        with cache_of(list(self._paths.values())) as cache:
            changed = []
            for row, path in self._paths.items():
                file = cast(ImageFile, self.pictures[row])
                name = os.fsencode(f"{path} {file.box}" + " in format 1" * (file.ranges == WHOLE_RANGES))
                stamp = stamp_of(path)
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


def _glance(file: ImageFile) -> tuple[Array, int, Extent | None]:
    _, _, width, height = frame_of(file.location)
    with _ONE_LARGE_IMAGE if width * height > _LARGE_PIXELS else nullcontext():
        image, extent = glance_at(file.location, file.box, 2 * prints.SIDE, file.ranges)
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
