"""The problems of a dataset that only its files show."""

import hashlib
import os
import threading
from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import replace
from functools import partial

from conceptlight import distributed
from conceptlight.images import UnreadableImageError, check_decodes, frame_of
from conceptlight.progress import progress_bar
from datamodules.catalog import Catalog, ImageFile, file_of
from datamodules.problems import Problem
from datamodules.shortcut import OnPlainColour

_FILES_AT_ONCE = 512
_MOST_THREADS = 8
_LARGE_PIXELS = 16_000_000
_ONE_LARGE_IMAGE = threading.Lock()  # Each takes about 12 bytes a pixel while it is checked.

Verdict = bytes | str
"""A digest of what a file holds, or why it cannot be read."""


def of_the_files(catalog: Catalog, *, thorough: bool) -> Iterator[Problem]:
    """Decodes every file. A copy is known by its bytes or, if `thorough`, by its pixels in whatever format."""
    samples = [(sample, file) for sample in catalog.samples if (file := file_of(sample)) and sample.split != "shifted"]
    verdicts = _verdicts([file for _, file in samples], thorough)
    unreadable, first, copies = [], dict[bytes, int](), defaultdict[int, list[int]](list)
    for index, verdict in enumerate(verdicts):
        if isinstance(verdict, str):
            unreadable.append(verdict)
        elif (original := first.setdefault(verdict, index)) != index:
            copies[original].append(index)
    if unreadable:
        template = "These images cannot be read: <items>. Replace or remove them, or pass --data.skip_unreadable true."
        yield Problem("unreadable", True, template, unreadable)
    alike = [[samples[index] for index in (original, *others)] for original, others in copies.items()]
    if shared := [each for each in alike if len({sample.split for sample, _ in each}) > 1]:
        yield Problem(
            "image_in_two_splits",
            False,
            "The same image is in two splits, so accuracy and coverage will look too good: <items>. Remove the copies.",
            [" = ".join(f"{file.location} ({sample.split})" for sample, file in each) for each in shared],
        )
    if torn := [each for each in alike if len({sample.label for sample, _ in each}) > 1]:
        template = "The same image is in two classes: <items>. Keep it in one."
        named = [" = ".join(str(file.location) for _, file in each) for each in torn]
        yield Problem("image_in_two_classes", False, template, named)
    masked = [sample.picture for sample in catalog.samples if isinstance(sample.picture, OnPlainColour)]
    for picture in progress_bar("checking masks", masked, unit="image"):
        picture.annotation.mask()


def without_unreadable(catalog: Catalog) -> Catalog:
    verdicts = iter(_verdicts(catalog.files(), thorough=False))
    kept, unreadable = [], []
    for sample in catalog.samples:
        if file_of(sample) and isinstance(verdict := next(verdicts), str):
            unreadable.append(verdict)
        else:
            kept.append(sample)
    return replace(catalog, samples=kept, unreadable=unreadable)


def _verdicts(files: Sequence[ImageFile], thorough: bool) -> Iterator[Verdict]:
    bar = progress_bar("checking images", total=len(files), show=distributed.rank() == 0, unit="image")
    with bar, ThreadPoolExecutor(min(os.cpu_count() or 1, _MOST_THREADS)) as pool:
        for start in range(0, len(files), _FILES_AT_ONCE):  # A pool keeps kilobytes for each task that it is given.
            for verdict in pool.map(partial(_verdict, thorough=thorough), files[start : start + _FILES_AT_ONCE]):
                bar.update()
                yield verdict


def _verdict(file: ImageFile, thorough: bool) -> Verdict:
    try:
        _, _, width, height = frame_of(file.location)
        with _ONE_LARGE_IMAGE if width * height > _LARGE_PIXELS else nullcontext():
            check_decodes(file.location)
            if thorough:
                image = file.open()
                return hashlib.sha256(repr(image.size).encode() + image.tobytes()).digest()
            return hashlib.sha256(repr(file.box).encode() + file.path.read_bytes()).digest()
    except UnreadableImageError as error:
        return f"{file.location} ({error.reason})"
