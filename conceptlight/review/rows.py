"""A review as plain data, for the command, the report and the page."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

Why = str | Callable[[], str]
"""A sentence, or what makes one. Of thousands of mistakes, most are never read."""


class Kind(NamedTuple):
    title: str
    about: str


KINDS = {
    "suspect_labels": Kind(
        "Suspect labels", "Training images that the other training images would give to another class."
    ),
    "unfamiliar": Kind("Unfamiliar images", "Training images that are far from every class."),
    "copies": Kind("Copies", "Training images that show the same photo as another one."),
    "mistakes": Kind("Mistakes", "Test images that the model gets wrong, the surest first."),
}


@dataclass(frozen=True)
class Row:
    """One image.

    Attributes:
        image: Its row in the dataset's listing. `twin` is that of the image that it is a copy of.
        path: Of its file. `name` is its path from the data's root, by which corrections know it.
        score: The higher, the worse.
    """

    image: int
    path: str
    name: str
    split: str
    label: int
    predicted: int
    score: float
    why: Why = field(repr=False)
    twin: int | None = None

    @property
    def reason(self) -> str:
        return self.why if isinstance(self.why, str) else self.why()

    def to_dict(self, class_names: Sequence[str]) -> dict[str, Any]:
        return {
            **{"path": self.path, "name": self.name, "split": self.split},
            **{"label": class_names[self.label], "predicted": class_names[self.predicted]},
            **{"score": round(self.score, 3), "reason": self.reason},
        }


@dataclass(frozen=True)
class Review:
    """Each of its `KINDS` has the worst first. `n_unreviewed` training images lay beyond the limit."""

    suspect_labels: Sequence[Row] = ()
    unfamiliar: Sequence[Row] = ()
    copies: Sequence[Row] = ()
    mistakes: Sequence[Row] = ()
    n_unreviewed: int = 0

    def of(self, kind: str) -> Sequence[Row]:
        return getattr(self, kind)
