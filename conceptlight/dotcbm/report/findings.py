"""What a DOT-CBM's run found, and its pieces of the report. C classes."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from importlib import resources

import numpy as np
from PIL import Image

from conceptlight.arrays import Array
from conceptlight.dotcbm.concept_set import PRESENT
from conceptlight.dotcbm.method import METHOD
from conceptlight.dotcbm.report import figures, tables, verdict
from conceptlight.dotcbm.report.pictures import ConceptExamples, GalleryImage, for_the_page
from conceptlight.report.findings import Curve, Findings
from conceptlight.report.page import as_base64, lossy
from conceptlight.report.pieces import FigureMakers, Rows, Sections, Statement, Table
from conceptlight.serving.wording import Place

_PICTURE_BYTES = 30_000


@dataclass(frozen=True, eq=False, kw_only=True)
class DOTCBMFindings(Findings):
    """Its models are probe and dotcbm. M concepts.

    Attributes:
        labelled_by: The model that made the table, if one did.
        class_concepts: [C, M], the table that it learnt from.
        head_weights: [C, M].
        examples: For each concept.
        interventions: For each order, test accuracy (y) against the concepts corrected in each image (x).
    """

    method = METHOD
    lines = figures.LINES
    columns = tables.COLUMNS

    concept_parts: Sequence[str | None]
    places: Sequence[Place]
    labelled_by: str | None = None
    class_concepts: Array
    head_weights: Array
    gallery: Sequence[GalleryImage]
    examples: Sequence[ConceptExamples]
    interventions: Mapping[str, Curve]

    @property
    def concepts_of_classes(self) -> Array:
        return self.class_concepts

    def statements(self) -> Iterable[Statement]:
        return verdict.statements(self.metrics, self.labelled_by)

    def tables(self) -> list[Table]:
        return [tables.concepts(self.metrics), tables.localization(self.metrics)]

    def figures(self, names: Sequence[str], concept_names: Sequence[str]) -> FigureMakers:
        return {
            "class_concepts": partial(figures.class_concepts, self, self.head_weights, names, concept_names),
            "confused_pair": partial(figures.confused_pair, self, self.head_weights, names, concept_names),
            "interventions": partial(figures.interventions, self.interventions),
        }

    def dashboard_tables(self, feature_pictures: Mapping[int, Image.Image]) -> dict[str, Rows]:
        own = zip(self.concept_names, self.concept_parts, self.places, strict=True)
        rows = [[name, part or "", *place] for name, part, place in own]
        return {"dotcbm/places": (["concept", "part", "place", "confidence", "remedy"], rows)}

    def sections(self) -> Sections:
        weights, has = self.head_weights, self.class_concepts >= PRESENT
        listed = [
            own[row[own]].tolist() for own, row in zip(np.argsort(-weights, axis=1, kind="stable"), has, strict=True)
        ]
        # A byte a weight and a bit an entry of the table, since there may be millions of each.
        step = float(np.abs(weights).max()) / 127 or 1
        kinds = list(dict.fromkeys(zip(self.concept_parts, self.places, strict=True)))
        data = {
            "concepts": list(self.concept_names),
            "step": step,
            "weights": as_base64(np.round(weights / step).astype(np.int8).tobytes()),
            "table": as_base64(np.packbits(has, axis=None, bitorder="little").tobytes()),
            "places": [{"part": part, "title": place.title, "remedy": place.remedy} for part, place in kinds],
            "place": [*map(kinds.index, zip(self.concept_parts, self.places, strict=True))],
            **for_the_page(self.examples, self.places),
        }
        values = {"gallery": self.gallery, "embedded": partial(lossy, most_bytes=_PICTURE_BYTES)}
        return Sections(resources.files(__package__), values, data, listed)
