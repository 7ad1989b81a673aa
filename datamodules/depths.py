"""The scale of a dataset whose files have more than 8 bits a channel. The training images alone decide it."""

from collections.abc import Iterator, Mapping

import numpy as np

from conceptlight.pixel_ranges import Extent, PixelRanges, Range, misfit, range_in_use
from datamodules.catalog import Catalog, name_of
from datamodules.listing import Listing
from datamodules.problems import Problem
from datamodules.stored_split import SPLITS, StoredSplit

_GAP = 8  # Three bits between the brightest of one lot of images and the darkest of the next.
_FEWEST_DARK = 0.1


def ranges_for(listing: Listing, split: StoredSplit, given: Range | None) -> PixelRanges:
    """For a split that is in the listing's order."""
    if given is not None:
        return PixelRanges(given, given)
    training = [each for row, each in listing.scan.extents().items() if SPLITS[split.splits[row]] == "train"]
    kinds = ([each for each in training if each.is_float == is_float] for is_float in (False, True))
    return PixelRanges(*(range_in_use(own) if own else None for own in kinds))


def problems_of(listing: Listing, catalog: Catalog, split: StoredSplit, is_given: bool) -> Iterator[Problem]:
    if not (extents := listing.scan.extents()):
        return
    deep = [sample for sample in catalog.samples if sample.row in extents]
    remedy = (
        "Convert them to the others' scale. If all are on one scale, give it as --data.pixel_range '[BLACK,WHITE]'."
    )
    if far := [f"{name_of(each)} ({why})" for each in deep if (why := misfit(extents[each.row], split.ranges))]:
        yield Problem("mixed_pixel_ranges", True, f"These images are far off the scale: <items>. {remedy}", far)
    for is_float in (False, True) if split.is_mended and not is_given else ():
        own = [each for each in deep if each.split == "train" and extents[each.row].is_float == is_float]
        if gap := _gap({name_of(each): extents[each.row] for each in own}):
            dark, bright, fewer = gap
            template = (
                f"Some training images reach {dark:g} at most, and the others at least {bright:g}, so their bit depths "
                f"seem to differ. These are the fewer: <items>. {remedy}"
            )
            yield Problem("mixed_pixel_ranges", True, template, fewer)


def _gap(extents: Mapping[str, Extent]) -> tuple[float, float, list[str]] | None:
    """On one scale with the bright images, the dark ones would have a few grey levels."""
    names = sorted(extents, key=lambda name: extents[name].high)
    highs = np.array([extents[name].high for name in names])
    for place in np.flatnonzero((highs[:-1] > 0) & (highs[1:] >= _GAP * highs[:-1])) + 1:
        if place >= _FEWEST_DARK * len(names):
            return highs[place - 1], highs[place], min(names[:place], names[place:], key=len)
    return None
