"""What corrections mean for a DOT-CBM: fewer concepts, other names, and marked parts."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
from PIL import Image

from conceptlight.corrections.standing import Standing, by_names
from conceptlight.dotcbm.concept_set import ConceptSet
from conceptlight.errors import InputError
from conceptlight.parts.marks import Part, Point, box_around
from conceptlight.serving.name_tables import Names
from conceptlight_pipelines.refit.images import CorrectedImages
from datamodules.catalog import Annotation, Catalog, Sample, size_of
from datamodules.custom.folder_labels import part_name


@dataclass(frozen=True)
class _Marked:
    """Its parts take the place of those that the data gives."""

    marks: list[Part]
    given: Annotation | None

    def parts(self) -> list[Part]:
        return self.marks

    def mask(self) -> Image.Image:
        assert self.given is not None
        return self.given.mask()


def with_marks(catalog: Catalog, corrected: CorrectedImages) -> tuple[Catalog, list[int]]:
    """With the corrections' keypoints, and the places among the training images of those that have any."""
    if not (keypoints := {row: own for row, own in corrected.keypoints().items() if own}):
        return catalog, []

    def marked(sample: Sample, points: Mapping[str, Point]) -> Sample:
        frame, parts = (0, 0, *size_of(sample)), []
        for name, point in points.items():
            if (part := Part.within(frame, part_name(name), box_around(point, frame), point)) is None:
                raise InputError(
                    f"{corrected.source} puts {name!r} at {point}, outside {corrected.data.path_of(sample)}. "
                    "Give pixels from the top left."
                )
            parts.append(part)
        return sample._replace(annotation=_Marked(parts, sample.annotation))

    samples = [marked(each, keypoints[each.row]) if each.row in keypoints else each for each in catalog.samples]
    parts = {part_name(name): () for own in keypoints.values() for name in own}
    catalog = replace(catalog, samples=samples, parts={**parts, **catalog.parts})
    return catalog, [place for place, each in enumerate(catalog.of("train")) if each.row in keypoints]


def standing_of(concepts: ConceptSet, corrected: CorrectedImages) -> Standing:
    """For the whole concept table."""
    rounds = corrected.plan.for_method("dotcbm")
    return by_names(rounds, set(concepts.names), set(filter(None, concepts.parts)), corrected.source)


def without_banned(concepts: ConceptSet, standing: Standing, source: str) -> tuple[ConceptSet, list[int]]:
    """And the columns that are left. A banned part takes its concepts with it."""
    kept = [
        column
        for column, (name, part) in enumerate(zip(concepts.names, concepts.parts, strict=True))
        if name not in standing.banned_concepts and part not in standing.banned_parts
    ]
    if not kept:
        raise InputError(f"{source} bans every concept. Lift a ban.")
    names, parts = [concepts.names[column] for column in kept], [concepts.parts[column] for column in kept]
    return replace(concepts, names=names, values=np.take(concepts.values, kept, axis=1), parts=parts), kept


def names_of(standing: Standing, corrected: CorrectedImages) -> Names:
    """Over those in the tables of the run that is refitted."""
    earlier, before = corrected.plan.earlier, corrected.inherited_class_names()
    if earlier and earlier.model.kind == "dotcbm":
        before = earlier.own_names
    return before.under(replace(standing.names, classes=corrected.class_names()))
