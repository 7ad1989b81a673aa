"""The scale of a dataset whose files have more than 8 bits a channel. The training images alone decide it."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from conceptlight.io.pixel_ranges import Extent, PixelRanges, Range, misfit, range_in_use
from datamodules.catalog import Catalog, Sample, name_of
from datamodules.checks.problems import Problem
from datamodules.listing import Listing
from datamodules.stored_split import SPLITS, StoredSplit

_GAP = 8  # Three bits between the brightest of one lot of images and the darkest of the next.
_FEWEST_DARK = 0.1


def ranges_for(listing: Listing, split: StoredSplit, given: Range | None) -> PixelRanges:
    """For a split that is in the listing's order."""
    if given is not None:
        return PixelRanges(given, given)
    training = [each for row, each in listing.scan.extents().items() if SPLITS[split.splits[row]] == "train"]
    kinds = ([each for each in training if each.is_float == is_float] for is_float in (False, True))
    integers, floats = (range_in_use(own) if own else None for own in kinds)
    return PixelRanges(integers, floats)


def problems_of(listing: Listing, catalog: Catalog, split: StoredSplit, is_given: bool) -> Iterator[Problem]:
    if not (extents := listing.scan.extents()):
        return
    remedy = (
        "Convert them to the others' scale. If all are on one scale, give it as --data.pixel_range '[BLACK,WHITE]'."
    )
    yield from off_the_scale(catalog.samples, extents, split.ranges, remedy)
    for is_float in (False, True) if not is_given else ():
        deep = ((name_of(each), extents[each.row]) for each in catalog.of("train") if each.row in extents)
        own = {name: extent for name, extent in deep if extent.is_float == is_float}
        if own and (used := range_in_use([*own.values()])) != split.ranges.of_kind(is_float):
            template = (
                f"The images use values from {used[0]:g} to {used[1]:g}, but this run was begun on their type's whole "
                "range, which leaves them few grey levels. A new run scales them right."
            )
            yield Problem("old_pixel_range", False, template)
        elif split.is_mended and (gap := _gap(own)):
            dark, bright, fewer = gap
            template = (
                f"Some training images reach {dark:g} at most, and the others at least {bright:g}, so their bit depths "
                f"seem to differ. These are the fewer: <items>. {remedy}"
            )
            yield Problem("mixed_pixel_ranges", True, template, fewer)


def off_the_scale(
    samples: Sequence[Sample], extents: Mapping[int, Extent], ranges: PixelRanges, remedy: str
) -> Iterator[Problem]:
    deep = (each for each in samples if each.row in extents)
    if far := [f"{name_of(each)} ({why})" for each in deep if (why := misfit(extents[each.row], ranges))]:
        yield Problem("mixed_pixel_ranges", True, f"These images are far off the scale: <items>. {remedy}", far)


def _gap(extents: Mapping[str, Extent]) -> tuple[float, float, list[str]] | None:
    """On one scale with the bright images, the dark ones would have a few grey levels.

    One camera may well give dark and bright images. Its dark ones then fill no bit depth, or have the others' black.
    """
    names = sorted(extents, key=lambda name: extents[name].high)
    lows, highs = (np.array([getattr(extents[name], end) for name in names]) for end in ("low", "high"))
    for place in np.flatnonzero((highs[:-1] > 0) & (highs[1:] >= _GAP * highs[:-1])) + 1:
        _, white = range_in_use([extents[name] for name in names[:place]], least_share=0)
        blacks = np.median(lows[:place]), np.median(lows[place:])
        has_one_black = 0 < max(blacks) < 2 * min(blacks)
        if place >= _FEWEST_DARK * len(names) and 2 * highs[place - 1] > white and not has_one_black:
            return highs[place - 1], highs[place], min(names[:place], names[place:], key=len)
    return None
