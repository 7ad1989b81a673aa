"""What a vision-language model makes of the words, and of each part of an image. T is the width of its embeddings."""

from typing import NamedTuple, Self

import torch
from torch import Tensor
from torch.nn.functional import interpolate, normalize

from conceptlight.encoders.text import TextEncoder, cannot_tell_apart
from conceptlight.errors import InputError
from conceptlight.naming.settings import NamingSettings

_PART_PROMPT = "a close-up photo of a {object}'s {word}"
_LOOK_PROMPTS = ("a {word} {object}", "something {word}")
# Parts of many different things. Few of them fit any one object, so they show how well a word fits by chance.
_DECOYS = "propeller petal nucleus keyboard sleeve chimney antler crust blade shelf fin wheel spout sail strap lens"
_GATE_POWER = 4  # A patch that two parts share shows the look of both.
_LOOK_SHARPNESS = 100


class Words(NamedTuple):
    """Embeddings [words, T] of length 1."""

    parts: Tensor
    decoys: Tensor
    looks: Tensor

    @classmethod
    def of(cls, settings: NamingSettings, encoder: TextEncoder) -> Self:
        thing, parts, looks = settings.object_word, settings.part_words, settings.look_words
        for key, words in (("parts", parts), ("looks", looks)):
            if groups := encoder.confused(words):
                raise InputError(f"naming.{key}: {settings.model!r} {cannot_tell_apart(groups)}\nReword them.")

        def embed(prompt: str, words: list[str]) -> Tensor:
            return encoder.embed([prompt.format(object=thing, word=word) for word in words])

        return cls(
            embed(_PART_PROMPT, parts),
            embed(_PART_PROMPT, _DECOYS.split()),
            normalize(torch.stack([embed(prompt, looks) for prompt in _LOOK_PROMPTS]).sum(dim=0), dim=1),
        )


def under_parts(patches: Tensor, own_grid: tuple[int, int], gates: Tensor) -> Tensor:
    """[B, G, T]: the sum of the model's patch embeddings [B, P, T] under gates [B, G, rows, columns].

    Both encoders see the whole image, each on a grid of its own. A part that is hardly there gives a short vector.
    """
    return interpolate(gates, own_grid, mode="bilinear").flatten(2) ** _GATE_POWER @ normalize(patches, dim=2)


def look_scores(embeddings: Tensor, looks: Tensor) -> Tensor:
    """[N, G, L]: for parts' embeddings [N, G, T], the probability of each look against the others."""
    return (_LOOK_SHARPNESS * normalize(embeddings, dim=2, eps=1e-30) @ looks.T).softmax(dim=2)
