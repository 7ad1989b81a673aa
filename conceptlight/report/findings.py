"""All that the figures and the page show. C classes, M concepts."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

from PIL import Image

from conceptlight.arrays import Array
from conceptlight.conformal.tuning import Tuning
from conceptlight.methods import Method
from conceptlight.report.pieces import Column, FeaturePicture, FigureMakers, Rows, Sections, Statement, Table
from conceptlight.report.words import score_title
from conceptlight.review.rows import Review


@dataclass(frozen=True, eq=False)
class Rate:
    """A share of each class's test images [C] with its 95% Wilson interval. All are NaN for a class with no image."""

    value: Array
    low: Array
    high: Array


@dataclass(frozen=True, eq=False)
class ClassResults:
    """Where one model fails.

    Attributes:
        confusion: [C, C] counts of test images, by true class and then by predicted class.
        coverage: Of its default score's sets.
    """

    confusion: Array
    recall: Rate
    coverage: Rate

    @property
    def counts(self) -> Array:
        return self.confusion.sum(axis=1)


@dataclass(frozen=True, eq=False)
class Curve:
    x: Array
    y: Array


ByScore = Mapping[str, Curve]
"""A curve for "thr", one for "aps", and perhaps more."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Findings(ABC):
    """What every method reports. A method's subclass adds its own data, and makes its own pieces of the report.

    Attributes:
        title: The name of the run.
        images: How many each split has.
        skipped_images: How many `data.skip_unreadable` left out.
        leaked_copies: How many images are in another split than their original, as in an official split.
        leaked_groups: How many groups, such as patients, a split of format 1 divides.
        metrics: As in `metrics.json`.
        models: The names before the slash in `metrics`, in the order of the tables.
        spread: For the keys of `metrics` that depend on calibration, the standard deviation over random splits of
            the held-out images into calibration and test images.
        classes: Of the model that the run stores.
        tuning: That model's.
        set_sizes: For some models, the mean set size (y) against the coverage on the test images (x).
        config: The resolved settings, as YAML.
        open_reviewed: Opens the `image` or the `twin` of a row of the `review`.
        training_counts: [C], of each class's training images.
    """

    method: ClassVar[Method]
    lines: ClassVar[Mapping[str, tuple[str, Any]]] = {}
    """The colour and matplotlib's line style of each of the method's models."""
    columns: ClassVar[Mapping[str, Sequence[Column]]] = {}
    """The method's own columns in the page's tables of models, by the title of a shared table or of a new one."""

    title: str
    class_names: Sequence[str]
    concept_names: Sequence[str]
    images: Mapping[str, int]
    skipped_images: int
    leaked_copies: int = 0
    leaked_groups: int = 0
    alpha: float
    metrics: Mapping[str, float]
    models: Sequence[str]
    spread: Mapping[str, float]
    classes: ClassResults
    set_sizes: Mapping[str, ByScore]
    config: str
    tuning: Tuning = field(default_factory=Tuning)
    review: Review = field(default_factory=Review)
    open_reviewed: Callable[[int], Image.Image] | None = None
    training_counts: Array | None = None

    @property
    def score(self) -> str:
        """The title of the stored model's default score."""
        return score_title(self.tuning.score)

    @property
    @abstractmethod
    def concepts_of_classes(self) -> Array:
        """[C, M], how far each class has each concept, from 0 to 1."""

    @abstractmethod
    def sections(self) -> Sections: ...

    def statements(self) -> Iterable[Statement]:
        """They stand among the details of the verdict."""
        return []

    def tables(self) -> list[Table]:
        """Those of the page whose rows are not models."""
        return []

    def figures(self, names: Sequence[str], concept_names: Sequence[str]) -> FigureMakers:
        """The names are ready to be drawn. A figure that `method.figures` lacks stands in the page alone."""
        return {}

    def feature_pictures(self, names: Sequence[str]) -> list[Callable[[], FeaturePicture]]:
        """A maker of each feature's picture. `names` are those of the classes, ready to be drawn."""
        return []

    def drawn_words(self) -> list[str]:
        """All of the user's words that the figures show, so that fonts can be found for them."""
        return [*self.class_names, *self.concept_names]

    def dashboard_tables(self, feature_pictures: Mapping[int, Image.Image]) -> dict[str, Rows]:
        """By their keys in W&B."""
        return {}
