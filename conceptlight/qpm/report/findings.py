"""What a QPM's run found, and its pieces of the report. C classes."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from importlib import resources
from typing import NamedTuple

import numpy as np
from PIL import Image

from conceptlight.arrays import Array
from conceptlight.qpm.concept_tags import concept_tags, short_names
from conceptlight.qpm.concepts import ConceptSplit
from conceptlight.qpm.method import METHOD
from conceptlight.qpm.report import concept_figures, curve_figures, feature_figures, tables, verdict
from conceptlight.qpm.report.feature_examples import TrainingImages, outcome
from conceptlight.report.findings import ByScore, Findings
from conceptlight.report.pieces import FigureMakers, Rows, Sections, Statement


class _Concept(NamedTuple):
    tag: str
    name: str
    owners: list[int]


class _Feature(NamedTuple):
    outcome: str
    concepts: list[_Concept]


@dataclass(frozen=True, eq=False, kw_only=True)
class QPMFindings(Findings):
    """Its models are dense, qpm, ward1, ward2, monoqpm and any other splitters, and on a frozen encoder probe.

    Attributes:
        split: MonoQPM's, with its `details`.
        origins: [C] names of the dataset or family that each class comes from, if there are several.
        ward_sweep: Fuzziness (y) against concepts a feature (x), which starts at 1: the QPM.
        temperatures: The QPM's fuzziness (y) against the temperature that divides its logits (x).
    """

    method = METHOD
    lines = curve_figures.LINES
    columns = tables.COLUMNS

    split: ConceptSplit
    training: TrainingImages
    origins: Array | None
    ward_sweep: ByScore
    temperatures: ByScore

    @property
    def concepts_of_classes(self) -> Array:
        return self.split.concept_assignment

    def statements(self) -> Iterable[Statement]:
        return [*verdict.splitting(self, self.split), *verdict.rivals(self, self.temperatures)]

    def figures(self, names: Sequence[str], concept_names: Sequence[str]) -> FigureMakers:
        return {
            "ward_sweep": partial(curve_figures.ward_sweep, self.ward_sweep, self.metrics),
            "temperature": partial(curve_figures.temperature, self.temperatures, self.metrics),
            "feature_origin": partial(curve_figures.feature_origin, self.split, self.origins),
            "class_concepts": partial(concept_figures.class_concepts, self, self.split, names),
            "confused_pair": partial(concept_figures.confused_pair, self, self.split, self.training, names),
        }

    def feature_pictures(self, names: Sequence[str]) -> list[Callable[[], Image.Image]]:
        return feature_figures.picture_makers(self.split, self.training, names)

    def drawn_words(self) -> list[str]:
        return [*super().drawn_words(), *map(str, [] if self.origins is None else self.origins.tolist())]

    def dashboard_tables(self, feature_pictures: Mapping[int, Image.Image]) -> dict[str, Rows]:
        return {"monoqpm/features": tables.features(self, self.split, feature_pictures)}

    def sections(self) -> Sections:
        split, tags = self.split, concept_tags(self.split)
        features = [_Feature(outcome(split, feature), []) for feature in range(len(split.inactive_value))]
        for concept, feature in enumerate(split.concept_feature):
            owners = np.flatnonzero(split.concept_assignment[:, concept]).tolist()
            features[feature].concepts.append(_Concept(tags[concept], self.concept_names[concept], owners))
        owned = [np.flatnonzero(row).tolist() for row in split.concept_assignment]
        names = short_names(split, self.concept_names)
        data = {"concepts": names, "feature": split.concept_feature.tolist(), "owned": owned}
        return Sections(resources.files(__package__), {"features": features}, data, owned)
