"""What a QPM's run found, and its pieces of the report. C classes."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
from PIL import Image

from conceptlight.arrays import Array
from conceptlight.qpm.concepts import ConceptSplit
from conceptlight.qpm.method import METHOD
from conceptlight.qpm.report import concept_figures, curve_figures, gallery_figures, sections, tables, verdict
from conceptlight.qpm.report.gallery import Gallery, Tested, TrainingImages
from conceptlight.qpm.report.split_figures import outcome, split_picture
from conceptlight.report.confusions import most_confused
from conceptlight.report.findings import ByScore, Findings
from conceptlight.report.pieces import FeaturePicture, FigureMakers, Rows, Sections, Statement
from conceptlight.report.typical import typical_values
from conceptlight.serving import tree_figure
from conceptlight.serving.reasons import Reasoning
from conceptlight.serving.wording import Concept

_MOST_CARDS = 200


@dataclass(frozen=True, eq=False, kw_only=True)
class QPMFindings(Findings):
    """Its models are dense, qpm, ward1, ward2, monoqpm and any other splitters, and on a frozen encoder probe.

    Attributes:
        split: MonoQPM's, with its `details`.
        concepts: Those of `split`, with their names.
        origins: [C] names of the dataset or family that each class comes from, if there are several.
        ward_sweep: Fuzziness (y) against concepts a feature (x), which starts at 1: the QPM.
        temperatures: The QPM's fuzziness (y) against the temperature that divides its logits (x), unless
            the temperatures were fitted.
        examples_of_trees: For a CHiQPM, the explanations of a few test images.
    """

    method = METHOD
    lines = curve_figures.LINES
    columns = tables.COLUMNS

    split: ConceptSplit
    concepts: Sequence[Concept]
    training: TrainingImages
    test_labels: Array
    test_features: Array
    origins: Array | None
    ward_sweep: ByScore
    temperatures: ByScore
    examples_of_trees: Sequence[Reasoning] = ()

    @property
    def concepts_of_classes(self) -> Array:
        return self.split.concept_assignment

    def statements(self) -> Iterable[Statement]:
        return [*verdict.splitting(self, self.split), *verdict.rivals(self, self.temperatures)]

    def figures(self, names: Sequence[str], concept_names: Sequence[str]) -> FigureMakers:
        return {
            "parts": partial(gallery_figures.parts, self.gallery, names),
            "hierarchy": partial(tree_figure.pictures, self.examples_of_trees),
            "ward_sweep": partial(curve_figures.ward_sweep, self.ward_sweep, self.metrics),
            "temperature": partial(curve_figures.temperature, self.temperatures, self.metrics),
            "feature_origin": partial(curve_figures.feature_origin, self.split, self.origins),
            "class_concepts": partial(concept_figures.class_concepts, self, self.split, names),
            "confused_pair": partial(
                concept_figures.confused_pair, self, self.split, self.concepts, self.tested, names
            ),
        }

    @cached_property
    def tested(self) -> Tested:
        lacking, having = typical_values(self.training.features, self.training.labels, self.split.assignment)
        presence = (self.test_features - lacking) / np.maximum(having - lacking, 1e-6)
        return Tested(self.test_labels, self.split.predicted(self.test_features), presence)

    @cached_property
    def gallery(self) -> Gallery:
        carded = most_confused(self.classes.confusion, _MOST_CARDS)
        return Gallery.of(self.concepts, self.split.assignment, self.training, carded)

    def feature_pictures(self, names: Sequence[str]) -> list[Callable[[], FeaturePicture]]:
        def draw(feature: int) -> FeaturePicture:
            own = [
                each for each in zip(self.concepts, self.gallery.contrasts, strict=True) if each[0].feature == feature
            ]
            concepts = gallery_figures.feature(f"Feature {feature}", outcome(self.split, feature), own, names)
            return FeaturePicture(concepts, split_picture(self.split, self.training.labels, feature, names))

        return [partial(draw, feature) for feature in range(len(self.split.inactive_value))]

    def drawn_words(self) -> list[str]:
        parts = (each.wording.part.title for each in self.concepts if each.wording.part)
        return [*super().drawn_words(), *parts, *map(str, [] if self.origins is None else self.origins.tolist())]

    def dashboard_tables(self, feature_pictures: Mapping[int, Image.Image]) -> dict[str, Rows]:
        return {
            "monoqpm/features": tables.features(self, self.split, self.concepts, feature_pictures),
            "monoqpm/cards": tables.cards(self, self.concepts, self.gallery),
        }

    def sections(self) -> Sections:
        return sections.of(self.split, self.concepts, self.gallery, self.tested)
