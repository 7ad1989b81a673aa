"""First guesses of where the named parts are, from marks or from words, and the images that are worth marking.

N images, K parts, P patches. Tokens [N, P, D] are those of the encoder's last block.
"""

from collections.abc import Sequence
from typing import NamedTuple, Self

import torch
from torch import Tensor
from torch.nn.functional import interpolate, normalize

from conceptlight.dotcbm.keypoints import fit_part_finder
from conceptlight.dotcbm.localization import patch_centres
from conceptlight.dotcbm.locator import part_scores, regression, sharpened, spread
from conceptlight.encoders.text import TextEncoder
from conceptlight.parts.finder import PartFinder, on_object
from conceptlight.parts.marks import KEYPOINT_BOX, Part

TRUSTED = 0.42
"""The confidence from which a place that comes from a name is shown."""

_PROMPT = "a close-up photo of the {}"
# Parts of all sorts of things. They show how well a word fits by chance, and one of them may fit a place better.
_RIVALS = """head eye mouth ear neck body leg foot tail wing fin horn wheel door window roof handle blade screen leaf
    petal stem fruit nucleus membrane sleeve label lid"""
_DISCOVERED_PARTS = 16
_NEAR = 0.1
_ALIKE, _WEAKER = 0.8, 0.85
_FILLING_SPREAD = 0.27  # Of an object that fills its image. A smaller one has smaller parts.
_KINDS_OF_PATCH = 1000


class Guess(NamedTuple):
    """Of some parts.

    Attributes:
        chances: [N, K, P], summing to the chance that the image shows the part.
        reach: With `most`, the parts' sizes as `PartLocator` takes them.
    """

    chances: Tensor
    reach: Tensor
    most: Tensor

    @classmethod
    def of_points(cls, chances: Tensor) -> Self:
        """Of parts whose extent nothing tells."""
        most = torch.full((chances.shape[1], 2), KEYPOINT_BOX / 2)
        return cls(chances, most / _FILLING_SPREAD, most)


def from_marks(
    names: Sequence[str],
    marked: Tensor,
    marks: Sequence[Sequence[Part]],
    patches: Tensor,
    mask: Tensor,
    grid: tuple[int, int],
) -> Guess:
    """For the images of `patches`, from the tokens `marked` of the images whose visible parts are `marks`."""
    chances = fit_part_finder(marked, marks, names, grid, prior_share=0.0)(patches) + 1e-9
    own = chances.square() / chances.sum(dim=1, keepdim=True)  # A patch that fits another part better counts less.
    guess = Guess.of_points(own * (chances.sum(dim=2) / own.sum(dim=2))[:, :, None])
    spreads = spread(on_object(marked, mask), patch_centres(grid))
    for number, name in enumerate(names):
        boxes = [
            (row, each.box) for row, own in enumerate(marks) for each in own if each.name == name and not each.point
        ]
        if boxes:
            corners = torch.tensor([box for _, box in boxes]).float()
            halves = (corners[:, 2:] - corners[:, :2]) / 2
            guess.reach[number] = (halves / spreads[[row for row, _ in boxes], None]).quantile(0.5, dim=0)
            guess.most[number] = 1.2 * halves.amax(dim=0)
    return guess


def embed_parts(names: Sequence[str], encoder: TextEncoder) -> tuple[Tensor, Tensor]:
    """The embeddings of the parts' names and those of the rival words, as `from_words` takes them."""
    words = list(dict.fromkeys([*names, *_RIVALS.split()]))
    embedded = encoder.embed([_PROMPT.format(word) for word in words])
    return embedded[: len(names)], embedded[[words.index(word) for word in _RIVALS.split()]]


def word_maps(embeddings: Tensor, own_grid: tuple[int, int], words: Tensor, grid: tuple[int, int]) -> Tensor:
    """[N, W, P]: the cosines of SigLIP's patch embeddings [N, its patches, T] with words [W, T], on our grid."""
    cosines = (words @ normalize(embeddings, dim=2).mT).unflatten(2, own_grid)
    return interpolate(cosines, grid, mode="bilinear").flatten(2)


def from_words(
    maps: Tensor, n_parts: int, patches: Tensor, mask: Tensor, grid: tuple[int, int], seed: int
) -> tuple[Tensor, Tensor]:
    """Each part's weight [K, D] for `part_scores`, and its confidence [K] from 0 to 1.

    SigLIP knows the words, but its maps are noisy. Our encoder knows no word, but its tokens tell parts apart cleanly.
    So the maps are carried to the tokens by regression, and kept only on the discovered parts that they fit.

    Args:
        maps: [N, K + rivals, P], the `word_maps` of the parts' names and then of the rivals.
    """
    found = on_object(patches, mask)[:, None] + 1e-6
    # What an image's patches share is its object, and what all words share is the prompt.
    fits = maps - (maps * found).sum(dim=2, keepdim=True) / found.sum(dim=2, keepdim=True)
    fits = fits - fits[:, n_parts:].mean(dim=1, keepdim=True)
    deviations = fits / ((fits.square() * found).sum(dim=(0, 2)) / found.sum()).sqrt().clamp_min(1e-9)[:, None]
    own = deviations[:, :n_parts]
    against_others = torch.cat([2 * deviations, torch.ones_like(found)], dim=1).softmax(dim=1)[:, :n_parts]
    targets = normalize(against_others * own.clamp_max(2.6).exp() * found, p=1, dim=2)

    finder = PartFinder.discovered(patches, mask, _DISCOVERED_PARTS, grid, seed)
    gates, scores = finder(patches), part_scores(regression(patches, targets, 0.1), patches)
    overlap = torch.einsum("ngp,nkp->kg", gates, targets) / gates.sum(dim=(0, 2)).clamp_min(1e-6)
    allowed = normalize(overlap, p=torch.inf, dim=1) ** 4 @ (gates @ finder.blur)
    cleaned = normalize((scores - scores.mean(dim=2, keepdim=True)).relu() * allowed, p=1, dim=2)
    weight = sharpened(regression(patches, cleaned, 0.1), patches, torch.ones(len(patches), n_parts))
    peaks = part_scores(weight, patches).argmax(dim=2)
    return weight, _confidence(peaks, (6 * own).softmax(dim=2) * found, fits * found.sqrt(), grid)


def _confidence(peaks: Tensor, siglips: Tensor, fits: Tensor, grid: tuple[int, int]) -> Tensor:
    """The share of SigLIP's own map that lies near our peak, which is low for a word that means no one place.

    It is cut down for a word whose map is only a weaker copy of another's: to SigLIP, the "back" of a bird is its tail.
    """
    points = patch_centres(grid)
    is_near = (torch.cdist(points, points) <= _NEAR)[peaks]
    agreement = (normalize(siglips, p=1, dim=2) * is_near).sum(dim=2).mean(dim=0)
    at_peaks = fits.gather(2, peaks[:, None].expand(-1, fits.shape[1], -1)).mean(dim=0)
    likeness = fits.transpose(0, 1).flatten(1).corrcoef()[:, : peaks.shape[1]].nan_to_num()
    is_copy = (likeness > _ALIKE) & (at_peaks.diagonal() < _WEAKER * at_peaks)
    return agreement * (1 - (likeness * is_copy).amax(dim=0))


def worth_marking(candidates: Tensor, patches: Tensor, mask: Tensor, count: int) -> list[int]:
    """Rows of `candidates`, the best first, whose patches together resemble most of the objects' patches in `patches`.

    Such images show every part, in its usual looks. No mark is needed to choose them.
    """

    def directions(tokens: Tensor) -> tuple[Tensor, Tensor]:
        found = on_object(tokens, mask)[:, :, None] + 1e-6
        centred = tokens - (found * tokens).sum(dim=1, keepdim=True) / found.sum(dim=1, keepdim=True)
        return normalize(centred, dim=2), found[:, :, 0]

    kinds, found = directions(patches)
    drawn = found.flatten().multinomial(_KINDS_OF_PATCH, True, generator=torch.Generator().manual_seed(0))
    likeness = torch.stack([(own @ kinds.flatten(0, 1)[drawn].T).amax(dim=0) for own in directions(candidates)[0]])
    chosen, covered = list[int](), torch.full((_KINDS_OF_PATCH,), -1.0)
    for _ in range(min(count, len(candidates))):
        gains = likeness.maximum(covered).sum(dim=1)
        gains[chosen] = -torch.inf
        chosen.append(int(gains.argmax()))
        covered = covered.maximum(likeness[chosen[-1]])
    return chosen
