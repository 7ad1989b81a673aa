"""Seeded ways to move images from one split to another."""

import zlib
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import replace

import numpy as np

from datamodules.catalog import Catalog, Split


def move_within_classes(
    catalog: Catalog, source: Split, target: Split, how_many: Callable[[int], int], seed: int
) -> Catalog:
    """Of each class's n images in `source`, move `how_many(n)` random ones to `target`."""
    by_class = defaultdict(list)
    for index, sample in enumerate(catalog.samples):
        if sample.split == source:
            by_class[sample.label].append(index)
    chosen: list[int] = []
    for label, indices in by_class.items():
        # Seeded by name, so that a class is split alike whichever other classes are there.
        rng = _generator(seed, target, catalog.class_names[label])
        chosen.extend(rng.permutation(indices)[: how_many(len(indices))])
    return _moved(catalog, chosen, target)


def move(catalog: Catalog, source: Split, target: Split, how_many: Callable[[int], int], seed: int) -> Catalog:
    """Of the n images in `source`, move `how_many(n)` random ones to `target`, whatever their class."""
    indices = [index for index, sample in enumerate(catalog.samples) if sample.split == source]
    return _moved(catalog, _generator(seed, target).permutation(indices)[: how_many(len(indices))], target)


def share_of(share: float) -> Callable[[int], int]:
    """About `share` of n, but at least one is moved and at least one stays. A single image stays."""
    return lambda n: min(max(round(share * n), 1), n - 1)


def _generator(seed: int, *names: str) -> np.random.Generator:
    return np.random.default_rng([seed, zlib.crc32(ascii(names).encode())])


def _moved(catalog: Catalog, indices: Iterable[int], target: Split) -> Catalog:
    samples = list(catalog.samples)
    for index in indices:
        samples[index] = samples[index]._replace(split=target)
    return replace(catalog, samples=samples)
