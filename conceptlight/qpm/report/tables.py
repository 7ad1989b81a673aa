"""The page's columns for a QPM, and the dashboard's tables of its features and classes."""

from collections.abc import Mapping, Sequence

import numpy as np
from PIL import Image

from conceptlight.errors import some_of
from conceptlight.qpm.concepts import ConceptSplit
from conceptlight.qpm.report import gallery_figures
from conceptlight.qpm.report.gallery import Gallery
from conceptlight.report.findings import Findings
from conceptlight.report.lettering import fonts_for
from conceptlight.report.pieces import Column, Rows
from conceptlight.report.style import styled
from conceptlight.serving.wording import Concept, origin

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


def features(
    findings: Findings, split: ConceptSplit, named: Sequence[Concept], pictures: Mapping[int, Image.Image]
) -> Rows:
    assignment, rows = split.assignment, []
    for feature in range(assignment.shape[1]):
        concepts = np.flatnonzero(split.concept_feature == feature).tolist()
        groups = (np.flatnonzero(split.concept_assignment[:, concept]).tolist() for concept in concepts)
        owners = [some_of([findings.class_names[label] for label in group], _MOST_NAMES) for group in groups]
        described = "\n".join(f"{_marked(named[c])}: {names}" for c, names in zip(concepts, owners, strict=True))
        picture = pictures.get(feature) if feature < _MOST_PICTURES else None
        n_classes, note = int(assignment[:, feature].sum()), split.left_whole.get(feature, "")
        rows.append([feature, n_classes, len(concepts), described, note, picture])
    return ["feature", "classes", "concepts", "classes of each concept", "left whole, since", "picture"], rows


def cards(findings: Findings, named: Sequence[Concept], gallery: Gallery) -> Rows:
    with styled(fonts_for(findings.concept_names)[0]):
        pictures = {
            label: gallery_figures.card(card, named) for label, card in [*gallery.cards.items()][:_MOST_PICTURES]
        }
    rows = [
        [name, "\n".join(_marked(each) for each in named if label in each.classes), pictures.get(label)]
        for label, name in enumerate(findings.class_names)
    ]
    return ["class", "concepts", "card"], rows


def _marked(concept: Concept) -> str:
    note = origin(concept.wording.model_labelled_by, concept.wording.correlation)
    return f"{concept.name} ({note})" if note else concept.name
