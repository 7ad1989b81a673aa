"""All that the figures and the page show, as plain data. C classes, K features, N training images."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from PIL import Image

from conceptlight.arrays import Array
from conceptlight.qpm.concepts import ConceptSplit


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
        coverage: Of the APS sets.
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
"""A curve for "thr" and one for "aps"."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Findings:
    """What both methods report.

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
        set_sizes: For some models, the mean set size (y) against the coverage on the test images (x).
        config: The resolved settings, as YAML.
    """

    title: str
    class_names: Sequence[str]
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


class Example(NamedTuple):
    image: Image.Image
    """As the model sees it."""
    peak: tuple[float, float]
    """The x and y, from 0 to 1, of the feature's highest value."""


@dataclass(frozen=True, eq=False, kw_only=True)
class QPMFindings(Findings):
    """Its models are dense, qpm, ward1, ward2, monoqpm and any other splitters, and on a frozen encoder probe.

    Attributes:
        split: MonoQPM's, with its `details`.
        concept_names: One for each of its concepts.
        train_labels: [N].
        train_features: [N, K], standardised.
        origins: [C] names of the dataset or family that each class comes from, if there are several.
        ward_sweep: Fuzziness (y) against concepts a feature (x), which starts at 1: the QPM.
        temperatures: The QPM's fuzziness (y) against the temperature that divides its logits (x).
        examples: For a feature and some rows of the training images. Each costs a pass of the network.
    """

    split: ConceptSplit
    concept_names: Sequence[str]
    train_labels: Array
    train_features: Array
    origins: Array | None
    ward_sweep: ByScore
    temperatures: ByScore
    examples: Callable[[int, Sequence[int]], list[Example]]


@dataclass(frozen=True, eq=False, kw_only=True)
class DOTCBMFindings(Findings):
    """Its models are probe and dotcbm. M concepts.

    Attributes:
        class_concepts: [C, M], the table that it learnt from.
        head_weights: [C, M].
        heatmaps: The gallery's rows: test image, class, predicted class, concept, activation, part and picture.
        interventions: For each order, test accuracy (y) against the concepts corrected in each image (x).
    """

    concept_names: Sequence[str]
    concept_parts: Sequence[str | None]
    class_concepts: Array
    head_weights: Array
    heatmaps: Sequence[tuple[int, str, str, str, float, str, Image.Image]]
    interventions: Mapping[str, Curve]
