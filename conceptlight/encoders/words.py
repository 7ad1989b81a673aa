"""A text encoder with no weights, for the demo and for machines with no network."""

import math
import re
import zlib
from typing import Any

import torch
from torch import Tensor

from conceptlight.encoders.text import TextEncoder

_WIDTH = 128


class HashedWords(TextEncoder):
    """The sum of a random vector for each word and one for the whole text: texts that share words lie close."""

    room = math.inf

    def __init__(self, name: str, pretrained: bool, options: dict[str, Any]) -> None:
        if options:
            raise ValueError("it takes no options")

    def tokens(self, text: str) -> list[int]:
        return [zlib.crc32(each.encode()) for each in (f" {text}", *re.findall(r"\w+", text.casefold()))]

    def _run(self, texts: list[str]) -> Tensor:
        return torch.stack([sum(map(_vector, self.tokens(text)), torch.zeros(_WIDTH)) for text in texts])


def _vector(token: int) -> Tensor:
    return torch.randn(_WIDTH, generator=torch.Generator().manual_seed(token))
