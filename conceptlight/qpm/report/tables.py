"""The page's columns for a QPM, and the dashboard's table of its features."""

from collections.abc import Mapping

import numpy as np
from PIL import Image

from conceptlight.errors import some_of
from conceptlight.qpm.concepts import ConceptSplit
from conceptlight.report.findings import Findings
from conceptlight.report.pieces import Column, Rows

COLUMNS = {
    "Concepts": (
        Column("effective_concepts_per_feature", "Effective concepts a feature", ".2f"),
        Column("gt_concept_similarity", "Similarity by ground truth", ".3f", 1),
        Column("dino_concept_similarity", "Similarity by DINO", ".3f", 1),
        Column("mixed_origin_features", "Features that mix origins", ".0f", -1),
    ),
    "QPM's measures of readability": (
        Column("sid5", "SID@5", ".1%", 1),
        Column("class_independence", "Class independence", ".1%", 1),
        Column("contrastiveness", "Contrastiveness", ".1%", 1),
        Column("structural_grounding", "Structural grounding", ".1%", 1),
    ),
}
_MOST_PICTURES = 100
_MOST_NAMES = 12


def features(findings: Findings, split: ConceptSplit, pictures: Mapping[int, Image.Image]) -> Rows:
    assignment, rows = split.assignment, []
    for feature in range(assignment.shape[1]):
        concepts = np.flatnonzero(split.concept_feature == feature).tolist()
        groups = (np.flatnonzero(split.concept_assignment[:, concept]).tolist() for concept in concepts)
        owners = [some_of([findings.class_names[label] for label in group], _MOST_NAMES) for group in groups]
        described = "\n".join(
            f"{findings.concept_names[c]}: {names}" for c, names in zip(concepts, owners, strict=True)
        )
        picture = pictures.get(feature) if feature < _MOST_PICTURES else None
        n_classes, note = int(assignment[:, feature].sum()), split.left_whole.get(feature, "")
        rows.append([feature, n_classes, len(concepts), described, note, picture])
    return ["feature", "classes", "concepts", "classes of each concept", "left whole, since", "picture"], rows
