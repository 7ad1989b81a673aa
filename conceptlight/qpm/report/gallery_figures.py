"""The gallery's crops with their names: a sheet of the parts, one of a feature's concepts, and a class's card."""

from collections.abc import Sequence

from PIL import Image

from conceptlight.qpm.report.gallery import HAVING, LACKING, OF_A_PART, Card, Contrast, Crop, Gallery
from conceptlight.report.lettering import wrapped
from conceptlight.report.sheet import CAPTION, GAP, SOFT, TILE, Sheet, em_of
from conceptlight.report.style import BLUE
from conceptlight.report.words import counted
from conceptlight.serving.wording import Concept, origin, phrase

WIDTH, MARGIN = 1120, 16
MOST_CONCEPTS = 10
"""Of one feature, in its picture."""

_STEP = TILE + GAP
_LACKING_LEFT = WIDTH - MARGIN - LACKING * _STEP + GAP
_PART_NAMES = 170


def parts(gallery: Gallery, names: Sequence[str]) -> Image.Image | None:
    if not gallery.parts:
        return None
    band, left = TILE + CAPTION + 4, MARGIN + _PART_NAMES
    sheet = Sheet(left + OF_A_PART * _STEP + MARGIN, MARGIN + band * (1 + len(gallery.parts)))
    sheet.text(MARGIN, MARGIN + 22, "All parts", 11, weight="bold")
    sheet.tiles(left, MARGIN, _captioned(gallery.parted, names))
    for place, (part, colour, n_features, crops) in enumerate(gallery.parts, start=1):
        top = baseline = MARGIN + place * band
        sheet.pen.rectangle((left - 14, top, left - 6, top + TILE - 1), colour)
        for line in wrapped(part.title, (_PART_NAMES - 20) / em_of(11, is_bold=True), 3):
            sheet.text(MARGIN, baseline := baseline + 22, line, 11, weight="bold")
        notes = [f"part {part.number}" * bool(part.name), origin(part.model_labelled_by, None)]
        for note in filter(None, [*notes, counted(n_features, "feature")]):
            sheet.text(MARGIN, baseline := baseline + 18, note, 8.5, color=SOFT)
        sheet.tiles(left, top, _captioned(crops, names))
    return sheet.picture()


def feature(title: str, outcome: str, own: Sequence[tuple[Concept, Contrast]], names: Sequence[str]) -> Image.Image:
    shown = sorted(sorted(range(len(own)), key=lambda place: -len(own[place][0].classes))[:MOST_CONCEPTS])
    header, band = 62, 28 + TILE + CAPTION
    sheet = Sheet(WIDTH, header + band * len(shown) + 6)
    some = f" The {len(shown)} with most classes are shown." * (len(shown) < len(own))
    sheet.text(sheet.text(MARGIN, 28, title, 13, weight="bold") + 16, 28, outcome + some, 9.5)
    sheet.text(MARGIN, 54, "Typical training images that have it", 9, color=BLUE, weight="bold")
    sheet.text(_LACKING_LEFT, 54, "Similar ones that lack it", 9, color=SOFT, weight="bold")
    for row, place in enumerate(shown):
        (concept, (having, lacking)), top = own[place], header + row * band
        end = sheet.text(MARGIN, top + 20, concept.name, 11, HAVING * _STEP, weight="bold")
        sheet.text(end + 12, top + 20, notes_on(concept), 8.5, color=SOFT)
        sheet.tiles(MARGIN, top + 28, _captioned(having, names))
        sheet.tiles(_LACKING_LEFT, top + 28, _captioned(lacking, names))
    return sheet.picture()


def card(own: Card, concepts: Sequence[Concept]) -> Image.Image:
    sheet = Sheet((1 + len(own.details)) * _STEP, TILE + 58)
    sheet.paste(own.photo, 0, 0)
    for place, detail in enumerate(own.details, start=1):
        owned, left = [concepts[each] for each in detail.concepts], place * _STEP
        sheet.paste(detail.picture, left, 0)
        sheet.pen.rectangle((left, TILE, left + TILE - 1, TILE + 4), detail.colour)
        lines = wrapped(phrase(owned), TILE / em_of(8.5), 2)
        lines += ["model-labelled"] * any(each.wording.model_labelled_by for each in owned)
        for row, line in enumerate(lines):
            sheet.text(left, TILE + 20 + 16 * row, line, 8.5, TILE)
    return sheet.picture()


def notes_on(concept: Concept) -> str:
    """What stands beside a concept's name."""
    wording = concept.wording
    tag = f"concept {wording.tag}"
    notes = tag * (tag != concept.name), counted(len(concept.classes), "class")
    return ", ".join(filter(None, [*notes, origin(wording.model_labelled_by, wording.correlation)]))


def _captioned(crops: Sequence[Crop], names: Sequence[str]) -> list[tuple[Image.Image, str]]:
    return [(each.picture, names[each.label]) for each in crops]
