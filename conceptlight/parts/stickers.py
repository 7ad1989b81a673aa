"""Small things that look the same wherever they are, and give away some classes: a tag, a watermark, a ruler.

k-means gives them no centre, since they are few patches. They would hide in a real part, and a ban would cost that too.
"""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from conceptlight.models.discriminant import share_of_the_class
from conceptlight.parts.finder import PartFinder, directions_on, drawn, spherical_k_means

TIGHT = 0.8  # benchmarks/stickers.py shows what lies on either side.

_SPOTS = 48
_OF_THE_CLASS = 0.5
_LEAST_IMAGES, _MOST_IMAGES = 8, 0.6  # A number, and a share of all.
_SAME = 0.5  # The cosine of two spots on one sticker.


@dataclass(frozen=True, eq=False)
class Spots:
    """S clusters of patches, much finer than the parts.

    Attributes:
        centres: [S, D]
        members: [N, P, S], how far each patch belongs to each.
        tightness: [S], its patches' mean cosine with its centre. It is 0 for a spot that cannot be a sticker, because
            it lies as near as `TIGHT` to a part's centre, or because the class does not decide which images show it.
    """

    centres: Tensor
    members: Tensor
    tightness: Tensor

    @classmethod
    def of(cls, patches: Tensor, labels: Tensor, finder: PartFinder, seed: int) -> Self:
        generator, (directions, found) = torch.Generator().manual_seed(seed), directions_on(patches, finder.mask)
        centres = spherical_k_means(drawn(directions, found, generator), _SPOTS, generator)
        cosines, nearest = (directions @ centres.T).max(dim=2)
        members = one_hot(nearest, _SPOTS) * found[:, :, None]
        tightness = torch.einsum("np,nps->s", cosines, members) / members.sum(dim=(0, 1)).clamp_min(1e-6)
        shows = (members.sum(dim=1) > 0.5).float()
        is_in_some = (shows.sum(dim=0) >= _LEAST_IMAGES) & (shows.mean(dim=0) <= _MOST_IMAGES)
        is_telling = (share_of_the_class(shows[:, :, None], labels) >= _OF_THE_CLASS) & (labels.bincount().max() > 1)
        is_no_part = (centres @ finder.centres.T).amax(dim=1) < TIGHT
        return cls(centres, members, tightness * (is_in_some & is_telling & is_no_part))

    def stickers(self) -> Tensor:
        """Their centres [n, D], the tightest first. Tags that differ only in colour are one, so one ban takes all."""
        left, found = self.tightness >= TIGHT, [self.centres[:0]]
        while left.any():
            same = left & (self.centres @ self.centres[(self.tightness * left).argmax()] >= _SAME)
            total = self.members.sum(dim=(0, 1))[same] @ self.centres[same]
            found.append((total / total.norm())[None])
            left = left & ~same
        return torch.cat(found)
