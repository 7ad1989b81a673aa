"""What a DOT-CBM's run found, and its pieces of the report. C classes."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from importlib import resources
from itertools import groupby

import numpy as np
from PIL import Image

from conceptlight.arrays import Array
from conceptlight.dotcbm.concept_set import PRESENT
from conceptlight.dotcbm.method import METHOD
from conceptlight.dotcbm.report import figures, tables, verdict
from conceptlight.report.findings import Curve, Findings
from conceptlight.report.page import as_base64, lossy
from conceptlight.report.pieces import FigureMakers, Sections, Statement, Table

_LISTED_CONCEPTS = 5  # Of a class.
_HEATMAP_BYTES = 30_000


@dataclass(frozen=True, eq=False, kw_only=True)
class DOTCBMFindings(Findings):
    """Its models are probe and dotcbm. M concepts.

    Attributes:
        class_concepts: [C, M], the table that it learnt from.
        head_weights: [C, M].
        heatmaps: The gallery's rows: test image, class, predicted class, concept, activation, part and picture.
        interventions: For each order, test accuracy (y) against the concepts corrected in each image (x).
    """

    method = METHOD
    lines = figures.LINES
    columns = tables.COLUMNS

    concept_parts: Sequence[str | None]
    class_concepts: Array
    head_weights: Array
    heatmaps: Sequence[tuple[int, str, str, str, float, str, Image.Image]]
    interventions: Mapping[str, Curve]

    @property
    def concepts_of_classes(self) -> Array:
        return self.class_concepts

    def statements(self) -> Iterable[Statement]:
        return verdict.concepts(self.metrics)

    def tables(self) -> list[Table]:
        return [tables.localization(self.metrics)]

    def figures(self, names: Sequence[str], concept_names: Sequence[str]) -> FigureMakers:
        return {
            "class_concepts": partial(figures.class_concepts, self, self.head_weights, names, concept_names),
            "confused_pair": partial(figures.confused_pair, self, self.head_weights, names, concept_names),
            "interventions": partial(figures.interventions, self.interventions),
        }

    def sections(self) -> Sections:
        weights, has = self.head_weights, self.class_concepts >= PRESENT
        ranking = np.argsort(np.where(has, -weights, np.inf), axis=1, kind="stable")[:, :_LISTED_CONCEPTS]
        listed = [own[row[own]].tolist() for own, row in zip(ranking, has, strict=True)]
        # A byte a weight and a bit an entry of the table, since there may be millions of each.
        step = float(np.abs(weights).max()) / 127 or 1
        data = {
            "concepts": list(self.concept_names),
            "step": step,
            "weights": as_base64(np.round(weights / step).astype(np.int8).tobytes()),
            "table": as_base64(np.packbits(has, axis=None, bitorder="little").tobytes()),
        }
        gallery = [
            (index, truth, predicted, [(*row[3:6], lossy(row[6], _HEATMAP_BYTES)) for row in rows])
            for (index, truth, predicted), rows in groupby(self.heatmaps, key=lambda row: row[:3])
        ]
        return Sections(resources.files(__package__), {"gallery": gallery}, data, listed)
