"""The training images that the vision-language model sees."""

import hashlib
from collections import Counter
from collections.abc import Sequence

LEAST_A_CLASS = 2


def sample_of(identities: Sequence[str], labels: Sequence[int], size: int) -> list[int]:
    """About `size` rows, in order, which the classes take in turns.

    A digest of each image's identity decides, and no seed, so that other runs find the same images in the cache.

    >>> [len(sample_of(list("abcdefgh"), [0, 0, 0, 0, 0, 0, 1, 1], size)) for size in (1, 5, 100)]
    [4, 5, 8]
    """
    seen, turns = Counter[int](), dict[int, int]()
    for row in sorted(range(len(labels)), key=lambda row: hashlib.sha256(ascii(identities[row]).encode()).digest()):
        turns[row] = seen[labels[row]]
        seen[labels[row]] += 1
    least = sum(turn < LEAST_A_CLASS for turn in turns.values())
    return sorted(sorted(turns, key=turns.__getitem__)[: max(size, least)])
