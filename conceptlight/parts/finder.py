"""Where the parts are: a soft mask of the object, divided among centres that were found without any label."""

from typing import Self

import torch
from torch import Tensor, nn
from torch.nn import functional

_MASK_SHARPNESS, _PART_SHARPNESS = 6, 20
_MOST_ATTENDED, _LEAST_ATTENDED = 0.25, 0.35
_RIDGE = 0.01
_LEAST_AREA = 0.01  # In patches.
_RIM_POWER = 4
_PATCHES_CLUSTERED = 8000
_CLUSTERINGS, _CLUSTERING_STEPS = 5, 15
_TAKEN = 0.5  # The cosine with a given centre.


class PartFinder(nn.Module):
    """From patch tokens [B, P, D] to each part's gate [B, n_parts, P], from 0 to 1.

    Args:
        mask: [D + 1], the weights and the bias of the object's score.
        centres: [G, D], of length 1. Those past `n_parts` are dropped parts, which keep their patches from the others.
        avoids_rim: Patches at the object's outline count less, since they also show what lies around it.
    """

    mask: Tensor
    centres: Tensor
    places: Tensor
    blur: Tensor

    def __init__(
        self, mask: Tensor, centres: Tensor, n_parts: int, grid: tuple[int, int], avoids_rim: bool = False
    ) -> None:
        super().__init__()
        self.n_parts, self.grid, self.avoids_rim = n_parts, grid, avoids_rim
        self.register_buffer("mask", mask)
        self.register_buffer("centres", centres)
        places = torch.cartesian_prod(torch.arange(float(grid[0])), torch.arange(float(grid[1])))
        blur = (-torch.cdist(places, places).square() / 2).exp()  # A Gaussian of one patch
        self.register_buffer("places", places, persistent=False)
        self.register_buffer("blur", torch.where(blur > 1e-4, blur, 0) / blur.sum(dim=0).max(), persistent=False)

    @classmethod
    def discovered(
        cls, patches: Tensor, mask: Tensor, count: int, grid: tuple[int, int], seed: int, given: Tensor | None = None
    ) -> Self:
        """By k-means on the object's patches in some training images [N, P, D].

        Of several clusterings it takes the one whose parts lie closest together in the images, as real parts do.

        Args:
            given: [n, D], the centres of further parts, which come last. The `count` are found in the patches left.
        """
        generator, (directions, found) = torch.Generator().manual_seed(seed), directions_on(patches, mask)
        given = directions[0, :0] if given is None else given
        points = drawn(directions, found * (directions @ given.T < _TAKEN).all(dim=2), generator)
        clusterings = (torch.cat([spherical_k_means(points, count, generator), given]) for _ in range(_CLUSTERINGS))
        finders = [cls(mask, centres, len(centres), grid) for centres in clusterings]
        return min(finders, key=lambda each: each._scatter(each._gates(directions @ each.centres.T, found)))

    def keeping(self, parts: list[int]) -> Self:
        """With only those parts, numbered in that order."""
        order = parts + [part for part in range(len(self.centres)) if part not in parts]
        return type(self)(self.mask, self.centres[order], len(parts), self.grid, self.avoids_rim)

    def forward(self, patches: Tensor) -> Tensor:
        found = on_object(patches, self.mask)
        # Less its own image's mean, a token tells parts apart, and no longer classes.
        centred = patches - _object_means(patches, found)
        return self._gates(centred @ self.centres.T / centred.norm(dim=2, keepdim=True).clamp_min(1e-6), found)

    def shares(self, gates: Tensor) -> Tensor:
        """What each patch adds to each part's vector [B, G, P]. They sum to 1, and are even for a part that is nowhere.

        The middle of a part counts most, and a stray patch hardly at all.
        """
        weights = gates * (blurred := gates @ self.blur)
        if self.avoids_rim:
            weights = weights * blurred.sum(dim=1, keepdim=True) ** _RIM_POWER
        areas = gates.sum(dim=2, keepdim=True)
        weights = weights / weights.sum(dim=2, keepdim=True).clamp_min(1e-20) * areas + _LEAST_AREA / gates.shape[2]
        return weights / weights.sum(dim=2, keepdim=True)

    def pooled(self, patches: Tensor, gates: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """The part vectors [B, G, D], and the `shares` that made them. A part that is hardly there has a short one."""
        gates = self(patches) if gates is None else gates
        vectors = (shares := self.shares(gates)) @ patches
        areas = gates.sum(dim=2, keepdim=True)
        return vectors * (areas / (areas + 1)), shares

    def _gates(self, cosines: Tensor, found: Tensor) -> Tensor:
        return ((_PART_SHARPNESS * cosines).softmax(dim=2)[:, :, : self.n_parts] * found[:, :, None]).mT

    def _scatter(self, gates: Tensor) -> float:
        """How far a part's patches lie from their middle, in patches, on average."""
        shares = functional.normalize(gates + _LEAST_AREA / gates.shape[2], p=1, dim=2)
        variances = shares @ self.places.square().sum(dim=1) - (shares @ self.places).square().sum(dim=2)
        return variances.clamp_min(0).sqrt().mean().item()


def coherence(patches: Tensor, mask: Tensor, grid: tuple[int, int]) -> float:
    """The correlation of the mask between neighbouring patches: high for an object, and near 0 for speckles."""
    found = on_object(patches, mask).unflatten(1, grid)
    pairs = torch.stack([found[:, 1:].flatten(), found[:, :-1].flatten()])
    return pairs.corrcoef()[0, 1].nan_to_num().item() if grid[0] > 1 else 0.0


def object_mask(patches: Tensor, attention: Tensor) -> Tensor:
    """[D + 1]: a ridge regression that tells each image's most attended patches from its least attended ones.

    Attention [N, P] itself is spotty, but the tokens [N, P, D] that draw it have much in common.
    """
    ranks = attention.argsort(dim=1, stable=True).argsort(dim=1) / max(attention.shape[1] - 1, 1)
    is_used = (ranks >= 1 - _MOST_ATTENDED) | (ranks < _LEAST_ATTENDED)
    return mask_of_patches(patches[is_used], ranks[is_used] > 0.5)


def mask_of_patches(patches: Tensor, is_object: Tensor) -> Tensor:
    """[D + 1]: the ridge regression whose score is 1 for those of the tokens [..., D], and -1 for the others."""
    tokens, targets = patches.flatten(0, -2), torch.where(is_object.flatten(), 1.0, -1.0)
    tokens = tokens - (mean := tokens.mean(dim=0))
    covariance = tokens.T @ tokens / len(tokens)
    covariance.diagonal().add_(_RIDGE * covariance.diagonal().mean() + 1e-6)
    weights = torch.linalg.solve(covariance, tokens.T @ targets / len(tokens))
    return torch.cat([weights, (targets.mean() - mean @ weights)[None]])


def no_mask(width: int) -> Tensor:
    """Every patch counts, as it must in a texture or a scene."""
    return torch.cat([torch.zeros(width), torch.tensor([3.0])])


def on_object(patches: Tensor, mask: Tensor) -> Tensor:
    """[B, P], from 0 to 1."""
    return torch.sigmoid(_MASK_SHARPNESS * (patches @ mask[:-1] + mask[-1]))


def directions_on(patches: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
    """Each token less its image's mean over the object, at length 1 [B, P, D], and `on_object`."""
    found = on_object(patches, mask)
    return functional.normalize(patches - _object_means(patches, found), dim=2), found


def drawn(directions: Tensor, weights: Tensor, generator: torch.Generator) -> Tensor:
    """[n, D]: enough of the patches to cluster, each with a chance by its weight [B, P]."""
    chances = weights.flatten().clamp_min(1e-12)
    return directions.flatten(0, 1)[chances.multinomial(_PATCHES_CLUSTERED, True, generator=generator)]


def _object_means(patches: Tensor, found: Tensor) -> Tensor:
    """[B, 1, D]"""
    return (found / found.sum(dim=1, keepdim=True).clamp_min(1e-6))[:, None] @ patches


def spherical_k_means(points: Tensor, count: int, generator: torch.Generator) -> Tensor:
    """It starts as k-means++ does. A centre that loses all its points stays where it is."""
    centres = points[:1]
    for _ in range(count - 1):
        distances = (1 - (points @ centres.T).amax(dim=1)).clamp_min(1e-6)
        centres = torch.cat([centres, points[distances.multinomial(1, generator=generator)]])
    for _ in range(_CLUSTERING_STEPS):
        nearest = functional.one_hot((points @ centres.T).argmax(dim=1), count).float()
        centres = functional.normalize(nearest.T @ points + 1e-3 * centres, dim=1)
    return centres
