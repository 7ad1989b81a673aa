"""Tokens of made-up images, in which it is known where each part lies."""

from typing import NamedTuple

import torch
from torch import Tensor

from conceptlight.encoders.base import Tokens
from conceptlight.folds import folds_of
from conceptlight.parts.choosing import choose_parts
from conceptlight.parts.settings import PartsSettings

GRID, WIDTH, N_PARTS, BACKGROUND = (9, 10), 24, 4, -1


class Planted(NamedTuple):
    tokens: Tokens
    labels: Tensor
    places: Tensor
    """[N, P]: each patch's part, or `BACKGROUND`."""

    def chosen(self, seed=0, **settings):
        settings, n_classes = PartsSettings(**{"count": N_PARTS, **settings}), int(self.labels.max()) + 1

        def tokens_of(rows):
            return Tokens(*(field[rows] for field in self.tokens))

        def folds_by(cls):
            return folds_of(cls, self.labels)

        chosen, _ = choose_parts(tokens_of, self.labels, n_classes, folds_by, settings, GRID, seed)
        return chosen.backbone(settings, GRID)


def planted(n_classes=5, n_each=12, mute=(), has_object=True, seed=0):
    """An object of four square parts at a random place. Each part has a look for each class, unless it is `mute`.

    With no object, every patch has its class's look, and attention is random.
    """
    generator, labels = torch.Generator().manual_seed(seed), torch.arange(n_classes).repeat(n_each)

    def normal(*shape):
        return torch.randn(*shape, generator=generator)

    places = torch.full((len(labels), *GRID), BACKGROUND)
    quarters = torch.arange(N_PARTS).view(2, 2).repeat_interleave(3, 0).repeat_interleave(3, 1)
    for own, (top, left) in zip(places, torch.randint(4, (len(labels), 2), generator=generator), strict=True):
        own[top : top + 6, left : left + 6] = quarters
    places = places.flatten(1) if has_object else torch.zeros_like(places).flatten(1)
    kinds, looks = 4 * torch.eye(WIDTH)[: N_PARTS + 1], 0.25 * normal(n_classes, N_PARTS + 1, WIDTH)
    looks[:, [BACKGROUND, *mute]] = 0
    patches = kinds[places] + looks[labels[:, None], places] + 0.3 * normal(*places.shape, WIDTH)
    attention = (2.0 * (places != BACKGROUND) + normal(*places.shape)).softmax(dim=1)
    return Planted(Tokens(patches.mean(dim=1), patches, attention, attention), labels, places)
