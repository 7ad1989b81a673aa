"""Where each named part is in an image, as a window of the part's own size. B images, K parts, P patches.

Coordinates are shares of the image's sides.
"""

import math
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn.functional import layer_norm

from conceptlight.dotcbm.localization import patch_centres
from conceptlight.parts.finder import on_object

BUMP = 0.06
"""The deviation of a Gaussian on a part's middle, which is what the scores learn."""

_PEAK_SCORE = 6.0
_RIDGE = 0.03
_EDGE = math.log(0.6)  # The level at which a heatmap's box is drawn.
_FLOOR = -20.0
_FEWEST_FOR_A_LAYOUT = 4
_LOOSE, _FREE = 0.14, 1e3  # A part that strays further, as one of two arms does, would be pulled between its places.


class PartLocator(nn.Module):
    """Its tokens [B, P, D] are those of the encoder's last block.

    Args:
        mask: [D + 1], the object's score as in `parts.finder`.
        weight: [K, D], each part's score.
        layout: [K, K], where the other parts say that each part is, as a weighted mean of their middles.
        slack: [K], how far a part strays from there.
        reach: [K, 2], half of a part's width and height for each unit of the object's `spread`.
        most: [K, 2], the limit of those halves.
    """

    mask: Tensor
    weight: Tensor
    layout: Tensor
    slack: Tensor
    reach: Tensor
    most: Tensor
    points: Tensor
    smoothing: Tensor
    nearby: Tensor

    def __init__(
        self,
        grid: tuple[int, int],
        mask: Tensor,
        weight: Tensor,
        layout: Tensor,
        slack: Tensor,
        reach: Tensor,
        most: Tensor,
    ) -> None:
        super().__init__()
        self.grid = grid
        stored = {"mask": mask, "weight": weight, "layout": layout, "slack": slack, "reach": reach, "most": most}
        for name, tensor in stored.items():
            self.register_buffer(name, tensor.contiguous())
        points = patch_centres(grid)
        away = ((points - points[:, None]) / most.clamp_min(points[0])[:, None, None]).square().sum(dim=3)
        self.register_buffer("points", points, persistent=False)
        self.register_buffer("smoothing", _bump(away, 0.5), persistent=False)  # [K, P, P], in each part's own size
        self.register_buffer("nearby", (away < 1.5).float(), persistent=False)

    @classmethod
    def fitted(
        cls, grid: tuple[int, int], mask: Tensor, patches: Tensor, guesses: Tensor, reach: Tensor, most: Tensor
    ) -> Self:
        """From a first guess [N, K, P] of where the parts are in N images, which sums to at most 1 for each.

        The guesses come from a few marks or from words, and err in their own way in each image. A regression on many
        images keeps only what they have in common.
        """
        n_parts, shown = guesses.shape[1], guesses.sum(dim=2)
        free = torch.eye(n_parts), torch.full((n_parts,), _FREE)
        locator = cls(grid, mask, torch.zeros(n_parts, patches.shape[2]), *free, reach, most)
        if not n_parts:
            return locator
        middles = locator._middles(guesses.clamp_min(1e-20).log())
        bumps = _bump((locator.points - middles[:, :, None]).square().sum(dim=3), BUMP)
        locator.weight = sharpened(regression(patches, bumps * shown[:, :, None], _RIDGE), patches, shown)
        if n_parts >= _FEWEST_FOR_A_LAYOUT:
            locator.layout, locator.slack = _layout(locator._middles(part_scores(locator.weight, patches)), shown)
        return locator

    def forward(self, patches: Tensor) -> Tensor:
        """[B, K + 1, P]: the logarithm of each part's window, and last of the whole object's. A window sums to 1."""
        found = on_object(patches, self.mask)
        windows = found.clamp_min(1e-6).log()[:, None]
        if len(self.weight):
            halves = (self.reach * spread(found, self.points)[:, None, None]).minimum(self.most)
            halves = halves.clamp_min(1.2 * self.points[0])  # A little over half a patch
            away = ((self.points - self.middles(patches)[:, :, None]) / halves[:, :, None]).square()
            # Nearly flat over the part, with a dome that keeps the peak in its middle.
            windows = torch.cat([_EDGE * (away.square().square() + 0.75 * away).sum(dim=3), windows], dim=1)
        return windows.log_softmax(dim=2).clamp_min(_FLOOR)

    def middles(self, patches: Tensor) -> Tensor:
        """[B, K, 2]. The layout holds a part in place where it looks unusual, which is when it matters most."""
        scores = part_scores(self.weight, patches)
        expected = self.layout @ self._middles(scores)
        strays = (self.points - expected[:, :, None]).square().sum(dim=3) / self.slack[:, None].square()
        return self._middles(scores - strays / 2)

    def _middles(self, scores: Tensor) -> Tensor:
        """The mean around the highest peak, so that it does not fall between two wings. Nothing in it jumps."""
        chances = scores.softmax(dim=2).transpose(0, 1)
        peak = (64 * (chances @ self.smoothing + 1e-12).log()).softmax(dim=2)
        chances = chances * ((peak + 1e-20) @ self.nearby) + 1e-12
        return (chances @ self.points / chances.sum(dim=2, keepdim=True)).transpose(0, 1)


def spread(found: Tensor, points: Tensor) -> Tensor:
    """[B]: how far the object's patches, `found` [B, P], lie from their middle."""
    shares = (found + 1e-6) / (found + 1e-6).sum(dim=1, keepdim=True)
    return ((shares @ points.square()).sum(dim=1) - (shares @ points).square().sum(dim=1)).clamp_min(1e-4).sqrt()


def part_scores(weight: Tensor, patches: Tensor) -> Tensor:
    """[B, K, P]"""
    return weight @ layer_norm(patches, (patches.shape[2],)).mT


def regression(patches: Tensor, targets: Tensor, ridge: float) -> Tensor:
    """[K, D]: the weight whose `part_scores` follow the targets [N, K, P] best, up to a constant."""
    tokens = layer_norm(patches, patches.shape[2:]).flatten(0, 1)
    tokens = tokens - tokens.mean(dim=0)
    covariance = tokens.T @ tokens / len(tokens) + ridge * torch.eye(tokens.shape[1])
    return torch.linalg.solve(covariance, tokens.T @ targets.mT.flatten(0, 1) / len(tokens)).T


def sharpened(weight: Tensor, patches: Tensor, shown: Tensor) -> Tensor:
    """Scaled so that a part's score has the same usual peak, in the images that show it, `shown` [N, K]."""
    scores = part_scores(weight, patches)
    peaks = ((scores.amax(dim=2) - scores.mean(dim=2)) * shown).sum(dim=0) / shown.sum(dim=0).clamp_min(1e-6)
    return weight * (_PEAK_SCORE / peaks.clamp_min(1e-6))[:, None]


def _bump(squared_distances: Tensor, deviation: float) -> Tensor:
    exponents = -squared_distances / (2 * deviation**2)
    return torch.where(exponents > _FLOOR, exponents.exp(), 0)  # Tiny numbers slow a processor down.


def _layout(middles: Tensor, shown: Tensor) -> tuple[Tensor, Tensor]:
    """Weights that sum to 1 give the same answer however the object is moved, scaled, turned or mirrored."""
    n_parts = middles.shape[1]
    values, counts = middles.mT.flatten(0, 1), shown.repeat_interleave(2, dim=0) + 1e-6
    layout, slack = torch.zeros(n_parts, n_parts), torch.zeros(n_parts)
    for part, weights in enumerate((counts / counts.sum(dim=0)).T):
        others = torch.arange(n_parts) != part
        mean = values[:, others].mean(dim=1)
        inputs = (values[:, others] - mean[:, None]).T
        gram = (inputs * weights) @ inputs.T + 1e-3 * torch.eye(n_parts - 1)
        found = torch.linalg.solve(gram, (inputs * weights) @ (values[:, part] - mean))
        layout[part, others] = found + (1 - found.sum()) / (n_parts - 1)
        slack[part] = (weights @ (values @ layout[part] - values[:, part]).square()).sqrt()
    return layout, slack.clamp_min(BUMP).where(slack < _LOOSE, _FREE)
