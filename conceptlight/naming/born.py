"""The names that a QPM's features were born with, as `model.json` holds them."""

from dataclasses import dataclass


@dataclass(frozen=True)
class BornNames:
    """Model-labelled names. A feature is shown as "<look> <part>".

    Attributes:
        parts: By part: its name, or None if no word fits it.
        looks: By feature of the QPM: its look, or None if the name failed its check.
        correlations: By feature: with the model's score for that look, on images that did not give the name. None for a
            feature that was born without a name.
        model: The vision-language model that gave the names.
    """

    parts: list[str | None]
    looks: list[str | None]
    correlations: list[float | None]
    model: str

    def __post_init__(self) -> None:
        if len(self.looks) != len(self.correlations):
            raise ValueError("its looks and their correlations do not match")
