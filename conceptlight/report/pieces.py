"""The kinds of piece that a method adds to the report."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from importlib.resources.abc import Traversable
from typing import Any, Literal, NamedTuple

from matplotlib.figure import Figure
from PIL import Image

FigureMakers = dict[str, Callable[[], Figure | Image.Image | None]]
"""By the figure's name. A maker returns None if the run has nothing for it to show. An image gets no PDF."""

Rows = tuple[list[str], list[list[Any]]]
"""The headings and the rows of a table for the dashboard."""

Tone = Literal["good", "note", "caution"]


@dataclass(frozen=True)
class Statement:
    """One paragraph of the verdict. Its `link` is a place in the page, with the words that lead there."""

    tone: Tone
    lead: str
    detail: str
    link: tuple[str, str] | None = None


class FeaturePicture(NamedTuple):
    """In `figures/features/`, the one stands above the other."""

    concepts: Image.Image
    """For the dashboard. The page has the crops themselves."""
    workings: Image.Image | None
    """What only an expert needs, which the page folds away."""


class Column(NamedTuple):
    key: str
    title: str
    style: str
    better: int = 0
    """1 if higher is better, -1 if lower is, 0 if neither."""


class Cell(NamedTuple):
    text: str = ""
    spread: str = ""
    is_best: bool = False


@dataclass(frozen=True)
class Table:
    """Of the page. `keys` are the metrics that it shows, which then stand in no other table."""

    title: str
    corner: str
    columns: Sequence[Column]
    rows: Sequence[tuple[str, Sequence[Cell]]]
    keys: Collection[str]


@dataclass(frozen=True)
class Sections:
    """A method's part of report.html.

    Attributes:
        folder: Holds `page.html`, which extends `report.html` and fills its blocks, and `page.js`, which runs after
            `report.js` and calls its `start`.
        values: For that template.
        data: For the script and the template. `concepts` is a name for each concept.
        listed: For each class, the concepts that its row of the table lists.
    """

    folder: Traversable
    values: Mapping[str, Any]
    data: Mapping[str, Any]
    listed: Sequence[Sequence[int]]
