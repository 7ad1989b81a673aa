"""What the methods need of a text encoder, whichever library it comes from."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import normalize

from conceptlight.errors import some_of

_TEXTS_AT_ONCE = 64


class TextEncoder(ABC):
    """It reads a text of any length to its end.

    Attributes:
        room: How many tokens the network takes, beside those that mark the start and the end.
        unknown: The token for what is not in the vocabulary, if there is one.
    """

    room: float
    unknown: int | None = None

    @abstractmethod
    def tokens(self, text: str) -> list[int]:
        """All of them, without those that mark the start and the end."""

    @abstractmethod
    def _run(self, texts: list[str]) -> Tensor:
        """[B, T], for texts that fit."""

    @torch.no_grad()
    def embed(self, texts: Sequence[str]) -> Tensor:
        """[M, T], each of length 1. A text that does not fit gets the mean of its pieces."""
        divided = [self._pieces(text) for text in texts]
        pieces = [piece for own in divided for piece in own]
        batches = [self._run(pieces[start : start + _TEXTS_AT_ONCE]) for start in range(0, len(pieces), _TEXTS_AT_ONCE)]
        vectors = torch.cat(batches).float().split([len(own) for own in divided])
        return normalize(torch.stack([own.mean(dim=0) for own in vectors]), dim=1)

    def confused(self, texts: Sequence[str]) -> list[list[str]]:
        """The groups of different texts that have the same tokens, and so the same embedding."""
        alike = defaultdict(list)
        for text in dict.fromkeys(texts):
            alike[tuple(sorted(tuple(self.tokens(piece)) for piece in self._pieces(text)))].append(text)
        return [group for group in alike.values() if len(group) > 1]

    def _pieces(self, text: str) -> list[str]:
        """Halves, and halves of those, until each fits. Words stay whole where there are several."""
        if len(text) < 2 or len(self.tokens(text)) <= self.room:
            return [text]
        units, joint = (words, " ") if len(words := text.split()) > 1 else (list(text), "")
        middle = len(units) // 2
        return [*self._pieces(joint.join(units[:middle])), *self._pieces(joint.join(units[middle:]))]


def cannot_tell_apart(groups: Sequence[Sequence[str]]) -> str:
    """The end of a sentence about an encoder."""
    named = some_of([" = ".join(map(repr, group[:4])) + " = ..." * (len(group) > 4) for group in groups])
    return f"cannot tell these concepts apart, since it ignores or does not know the characters that differ: {named}."
