"""Telling masks from the photos that they lie beside. A name alone does not: a class may be called "mask"."""

import os
import re
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from conceptlight.io.images import UnreadableImageError, frame_of, glance_at

_NAMED_SO = re.compile(
    r"(?<![a-z])(maske?n?|masque|m[aá]scara|seg|segmentation|gt|ground.?truth|annotation|trimap|label)s?(?![a-z])"
)
_AFFIXED = (
    r"(?P<stem>.+?)[ _.-]+(?P<affix>[a-z]+)[ _-]?\d*",
    r"(?P<stem>.*\d)(?P<affix>\D+)",
    r"(?P<affix>[a-z]+)[ _.-](?P<stem>.+)",
)
_LOOKED_AT = 3
_MOST_LEVELS = 32


def is_named_like_a_mask(name: str) -> bool:
    return bool(_NAMED_SO.search(name.lower()))


def masks_among(paths: Sequence[str], folder: str) -> set[str]:
    """Of the images under one folder. Those with the same subfolder, affix and extension are judged by a few."""
    names = {path: os.path.splitext(path[len(folder) :].lower()) for path in paths}  # noqa: PTH122 (speed)
    by_stem, kinds = defaultdict(list), defaultdict(list)
    for path, (name, _) in names.items():
        by_stem[name.rpartition(os.sep)[2]].append(path)
    any_photo = next((path for path, (name, _) in names.items() if not _NAMED_SO.search(name)), None)
    for stem, own in by_stem.items():
        matches = (re.fullmatch(pattern, stem) for pattern in _AFFIXED)
        match = next((each for each in matches if each and each["stem"] in by_stem), None)
        for path in own:
            partner = by_stem[match["stem"]][0] if match else next((each for each in own if each != path), None)
            name, extension = names[path]
            if partner or _NAMED_SO.search(name):
                hint = _NAMED_SO.search(name)
                kind = name.rpartition(os.sep)[0], match and match["affix"], extension, hint and hint[1]
                kinds[kind].append((path, partner))
    return {
        path
        for (*_, hint), pairs in kinds.items()
        if all(_is_a_mask(path, partner, bool(hint), any_photo) for path, partner in pairs[:_LOOKED_AT])
        for path, _ in pairs
    }


def _is_a_mask(path: str, partner: str | None, is_named_so: bool, any_photo: str | None) -> bool:
    if not any_photo or not is_flat(path, may_be_blurred=is_named_so):
        return False
    if is_named_so:
        return bool(partner) or not is_flat(any_photo, may_be_blurred=True)
    try:
        return bool(partner and frame_of(path) == frame_of(partner) and not is_flat(partner, may_be_blurred=True))
    except UnreadableImageError:
        return False


def is_flat(path: str, *, may_be_blurred: bool = False) -> bool:
    """Whether the image has a few grey levels only, or is black and white but for what JPEG leaves at the edges."""
    try:
        counts = np.array(glance_at(path, None, 256)[0].convert("L").histogram())
    except UnreadableImageError:
        return False  # The check of the files names it.
    n_levels = np.count_nonzero(counts)
    if n_levels <= (_MOST_LEVELS if counts[:8].any() else 4):  # The background is black.
        return True
    return may_be_blurred and counts[32:-32].sum() < 0.1 * counts.sum()
