"""What passes between the steps and a language model."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol


@dataclass(frozen=True)
class Request:
    """A chat, and the room for its next turn.

    Attributes:
        turns: The user's and the assistant's by turns, the user's first and last.
        is_yes_or_no: Whether the first token settles it.
    """

    turns: tuple[str, ...]
    max_tokens: int
    is_yes_or_no: bool = False

    @property
    def messages(self) -> list[dict[str, str]]:
        return [{"role": ("user", "assistant")[i % 2], "content": turn} for i, turn in enumerate(self.turns)]


@dataclass(frozen=True)
class Reply:
    """Whatever came back, usable or not.

    Attributes:
        is_cut_off: The model had not finished.
        probability: Of yes rather than no, where the tokens' probabilities were read.
        model: What the model calls itself, with its version if that is known.
    """

    text: str
    is_cut_off: bool = False
    probability: float | None = None
    model: str = ""


Deliver = Callable[[int, Reply], None]
"""Takes a request's index and its reply. Any thread may call it."""


class Backend(Protocol):
    @property
    def parameters(self) -> dict[str, Any]:
        """How it decodes, for the record."""

    def send(self, requests: Sequence[Request], deliver: Deliver) -> None:
        """Deliver a reply to each request as soon as it is there, or raise `InputError`."""
