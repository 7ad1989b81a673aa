"""Comparing images with texts, by a model that has a tower for each."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from PIL import Image
from torch import Tensor
from torch.nn.functional import normalize

from conceptlight.encoders.text import TextEncoder, cannot_tell_apart
from conceptlight.errors import InputError


class Towers(NamedTuple):
    """They exist only with trained weights."""

    text_encoder: TextEncoder
    embed_images: Callable[[Sequence[Image.Image]], Tensor]


class Similarity:
    """The cosines, [B, M], of B images and M texts."""

    def __init__(self, name: str, towers: Towers) -> None:
        self._name, self._towers = name, towers
        self._texts, self._embeddings = list[str](), torch.empty(0)

    @torch.no_grad()
    def __call__(self, images: Sequence[Image.Image], texts: Sequence[str]) -> Tensor:
        if list(texts) != self._texts:  # They stay the same from batch to batch.
            if groups := self._towers.text_encoder.confused(texts):
                raise InputError(
                    f"The scorer {self._name!r} {cannot_tell_apart(groups)}\n"
                    "Choose a --scorer that reads them, or pass --scorer none to rank the concepts without images."
                )
            self._texts, self._embeddings = list(texts), self._towers.text_encoder.embed(texts).cpu()
        return normalize(self._towers.embed_images(images), dim=1).cpu() @ self._embeddings.T
