"""Making a few images' keypoints go far.

A frozen ViT already tells a beak from a wing. So the keypoints fit a linear part finder on its tokens. In every
training image the finder then shows the heatmaps where to look, and in every image it moves the patch prior to the
parts, since a heatmap cannot peak on a patch that has no mass to give.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.functional import layer_norm, pad

from conceptlight.dotcbm.localization import patch_centres
from conceptlight.errors import require_at_least, require_share
from conceptlight.parts.marks import Part

_RIDGE = 0.03
_FITTING_STEPS = 200
_SPREAD = 0.2  # The deviation of a part's bump, as a share of its box.


@dataclass(frozen=True)
class KeypointSettings:
    """Teaching the heatmaps where parts are.

    Args:
        images: How many training images' keypoints or part boxes to use. With 0, no part label is trained on. With
            null, those of data.keypoints are, up to 200 images, and those of a published dataset are not.
        weight: Of the keypoint loss in the paper's model.
        prior_share: How much of that model's patch prior goes to where the parts are found.
    """

    images: int | None = 0
    weight: float = 0.3
    prior_share: float = 0.5

    def __post_init__(self) -> None:
        require_at_least(0, {"keypoints.images": self.images, "keypoints.weight": self.weight})
        require_share({"keypoints.prior_share": self.prior_share}, allow_zero=True)


class PartFinder(nn.Module):
    """For each of K parts, a softmax over an image's P patches and one more outcome: that the part is out of sight.

    Args:
        weight: [K, D], on the normalised tokens.
        unseen: [K], the score of being out of sight.
        is_about: bool [M, K]: each concept's part, if the finder knows it.
        prior_share: A scalar; see `KeypointSettings`.
    """

    weight: Tensor
    unseen: Tensor
    is_about: Tensor
    prior_share: Tensor

    def __init__(self, weight: Tensor, unseen: Tensor, is_about: Tensor, prior_share: Tensor) -> None:
        super().__init__()
        self.register_buffer("weight", weight)
        self.register_buffer("unseen", unseen)
        self.register_buffer("is_about", is_about)
        self.register_buffer("prior_share", prior_share)

    def forward(self, patches: Tensor) -> Tensor:
        """[B, M, P] from tokens [B, P, D]: the chance that each concept's part is at each patch; 0 if it has none."""
        chances = _log_chances(_normalised(patches), self.weight, self.unseen)[:, :, :-1].exp()
        return self.is_about.to(chances.dtype) @ chances

    def guided(self, patch_prior: Tensor, places: Tensor) -> Tensor:
        """The prior [B, P], with its share moved to `places` [B, M, P], as `forward` gives them."""
        demand = places.sum(dim=1).clamp_min(1e-12)
        return patch_prior.lerp(demand / demand.sum(dim=1, keepdim=True), self.prior_share)


def keypoint_loss(heatmaps: Tensor, places: Tensor) -> Tensor:
    """The cross-entropy of heatmaps [B, M, P] against the finder's `places`, over the concepts that have one."""
    n_placed = places.any(dim=2).sum().clamp_min(1)
    return -(places * heatmaps.clamp_min(1e-12).log()).sum() / n_placed


def fit_part_finder(
    patches: Tensor,
    parts: Sequence[Sequence[Part]],
    concept_parts: Sequence[str | None],
    grid: tuple[int, int],
    prior_share: float,
) -> PartFinder:
    """From tokens [n, P, D] and each of the n images' visible parts. The problem is convex, so it needs no seed."""
    names = sorted({part.name for own in parts for part in own if part.name in concept_parts})
    tokens, targets = _normalised(patches), torch.stack([_targets(own, names, grid) for own in parts])
    weight = torch.zeros(len(names), tokens.shape[2], requires_grad=True)
    unseen = torch.zeros(len(names), requires_grad=True)
    optimizer = torch.optim.LBFGS([weight, unseen], max_iter=_FITTING_STEPS, line_search_fn="strong_wolfe")

    def objective() -> Tensor:
        optimizer.zero_grad()
        penalty = _RIDGE * tokens.shape[2] * weight.square().sum()  # A score's scale then does not depend on D.
        loss = (penalty - (targets * _log_chances(tokens, weight, unseen)).sum()) / len(tokens)
        loss.backward()
        return loss

    optimizer.step(objective)
    is_about = torch.tensor([[part == name for name in names] for part in concept_parts])
    return PartFinder(weight.detach(), unseen.detach(), is_about, torch.tensor(prior_share))


def _normalised(patches: Tensor) -> Tensor:
    return layer_norm(patches, patches.shape[2:])


def _log_chances(tokens: Tensor, weight: Tensor, unseen: Tensor) -> Tensor:
    """[B, K, P + 1]"""
    return torch.cat([weight @ tokens.mT, unseen[:, None].expand(len(tokens), -1, 1)], dim=2).log_softmax(dim=2)


def _targets(parts: Sequence[Part], names: Sequence[str], grid: tuple[int, int]) -> Tensor:
    """[K, P + 1]: a Gaussian bump on each visible part's keypoint, or else on the middle of its box."""
    centres = patch_centres(grid)
    bumps = torch.zeros(len(names), len(centres))
    for part in parts:
        if part.name in names:
            corners = torch.tensor(part.box).float().view(2, 2)
            middle = torch.tensor(part.middle).float()
            spread = (_SPREAD * (corners[1] - corners[0])).clamp_min(centres[0])  # at least half a patch
            bumps[names.index(part.name)] += (-((centres - middle) / spread).square().sum(dim=1) / 2).softmax(dim=0)
    targets = pad(bumps, (0, 1))
    targets[:, -1] = bumps.sum(dim=1) == 0
    return targets / targets.sum(dim=1, keepdim=True)
