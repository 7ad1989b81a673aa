"""A text encoder with no weights, for the demo and for machines with no network."""

import re
import zlib
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

_WIDTH = 128


def embed(texts: Sequence[str], name: str, pretrained: bool, options: dict[str, Any]) -> Tensor:
    """The sum of a random vector for each word and one for the whole text: texts that share words lie close."""
    if options:
        raise ValueError("it takes no options")
    return torch.stack([sum(map(_vector, re.findall(r"\w+", text.casefold())), _vector(f" {text}")) for text in texts])


def _vector(word: str) -> Tensor:
    return torch.randn(_WIDTH, generator=torch.Generator().manual_seed(zlib.crc32(word.encode())))
