"""What users call the splits, and seeded ways to move images from one to another. A group of images moves whole."""

import zlib
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace

import numpy as np

from conceptlight.conformal.calibration import images_needed
from conceptlight.conformal.tuning import ALPHAS
from conceptlight.serving.familiarity import USUAL_RATE
from datamodules.catalog import Catalog, Split

SPLIT_NAMES = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["val", "valid", "validation"], "val"),
    **dict.fromkeys(["test", "testing"], "test"),
}


def roles_of(present: Collection[str]) -> dict[str, Split]:
    """What becomes of "train", "val" and "test", given which of them the data has."""
    return {"train": "train", "val": "validation" if "test" in present else "held_out", "test": "held_out"}


def move_within_classes(
    catalog: Catalog, source: Split, target: Split, how_many: Callable[[int], int], seed: int
) -> Catalog:
    """Of each class's n images in `source`, move `how_many(n)` random ones to `target`, or about so many in groups."""
    if catalog.has_groups():
        groups = _shuffled_groups(catalog, source, _generator(seed, target))
        return _moved(catalog, _groups_for_each_class(catalog, groups, catalog.counts(source), how_many), target)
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


def hold_out(catalog: Catalog, share: float, seed: int) -> Catalog:
    """For data with no test split of its own: that share of each class."""
    catalog = replace(catalog, has_own_splits=False, drawn_shares=np.full(len(catalog.class_names), share))
    return move_within_classes(catalog, "train", "held_out", share_of(share), seed)


def move(catalog: Catalog, source: Split, target: Split, how_many: Callable[[int], int], seed: int) -> Catalog:
    """Of the n images in `source`, move `how_many(n)` random ones to `target`, whatever their class.

    The last group to move may bring more, but never all that is left. No group is passed over for its size, which
    would make calibration images unlike test images.
    """
    groups = _shuffled_groups(catalog, source, _generator(seed, target))
    wanted, chosen = how_many(sum(map(len, groups))), list[int]()
    for group in groups[:-1]:
        if len(chosen) >= wanted:
            break
        chosen += group
    return _moved(catalog, chosen, target)


def move_all(catalog: Catalog, source: Split, target: Split) -> Catalog:
    return _moved(catalog, (index for index, sample in enumerate(catalog.samples) if sample.split == source), target)


def share_of(share: float) -> Callable[[int], int]:
    """About `share` of n, but at least one is moved and at least one stays. A single image stays."""
    return lambda n: min(max(round(share * n), 1), n - 1)


def to_calibrate(n_held_out: int, n_classes: int, alpha: float) -> int:
    """How many images calibrate, for that alpha, the usual ones and the usual rate of unfamiliar images.

    Half do, until the strictest threshold has ten images beyond it and each class has 20. Up to three quarters do,
    where that makes a further threshold finite.

    >>> [to_calibrate(n, n_classes=10, alpha=0.1) for n in (23, 70, 140, 600, 16_000)]
    [11, 49, 99, 300, 1000]
    """
    needs = [images_needed(rate) for rate in (alpha, *ALPHAS, USUAL_RATE)]
    plenty = max(10 * (max(needs) + 1), 20 * n_classes)
    return max([min(n_held_out // 2, plenty), *(need for need in needs if need <= 0.75 * n_held_out)])


def _shuffled_groups(catalog: Catalog, source: Split, rng: np.random.Generator) -> list[list[int]]:
    """Indices of samples. An image with no group is one of its own."""
    by_group: defaultdict[str | int, list[int]] = defaultdict(list)
    for index, sample in enumerate(catalog.samples):
        if sample.split == source:
            by_group[index if sample.group is None else sample.group].append(index)
    groups = list(by_group.values())
    return [groups[number] for number in rng.permutation(len(groups))]


def _groups_for_each_class(
    catalog: Catalog, groups: Iterable[list[int]], counts: Sequence[int] | np.ndarray, how_many: Callable[[int], int]
) -> list[int]:
    """A group may hold several classes. It moves if most of it is still wanted, or a class has nothing yet."""
    moved, chosen = Counter[int](), list[int]()
    for group in groups:
        own = Counter(catalog.samples[index].label for index in group)
        wanted = sum(n for label, n in own.items() if moved[label] < how_many(counts[label]))
        leaves_some = all(moved[label] + n < counts[label] for label, n in own.items())
        if leaves_some and (2 * wanted > len(group) or not all(moved[label] for label in own)):
            moved += own
            chosen += group
    return chosen


def _generator(seed: int, *names: str) -> np.random.Generator:
    return np.random.default_rng([seed, zlib.crc32(ascii(names).encode())])


def _moved(catalog: Catalog, indices: Iterable[int], target: Split) -> Catalog:
    samples = list(catalog.samples)
    for index in indices:
        samples[index] = samples[index]._replace(split=target)
    return replace(catalog, samples=samples)
