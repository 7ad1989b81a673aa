"""An explanation as one picture: the answer in a sentence, a row for each concept, and why not the runner-up."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from PIL import Image

from conceptlight.io.images import open_image
from conceptlight.report import crops
from conceptlight.report.lettering import fonts_for, wrapped
from conceptlight.report.sheet import CAPTION, GAP, SOFT, TILE, Sheet, em_of
from conceptlight.report.style import BLUE, GREY, ORANGE, styled
from conceptlight.serving import tree_figure
from conceptlight.serving.examples import HAVING, LACKING, Example
from conceptlight.serving.reasons import Difference, Reason, Reasoning
from conceptlight.serving.wording import origin

_MOST_REASONS, _MOST_RIVALS, _MOST_BARS, _MOST_IN_SET = 10, 2, 8, 6
# In pixels.
_MARGIN, _PHOTO, _APART, _HEADING, _TITLE, _BAR, _BANNER = 20, 260, 24, 62, 32, 26, 42
_STEP = TILE + GAP
_HAVING_LEFT = _MARGIN + 2 * _STEP + _APART
_LACKING_LEFT = _HAVING_LEFT + HAVING * _STEP + _APART
_RIGHT = _LACKING_LEFT + LACKING * _STEP - GAP
_BADGE, _GAUGE = 58, 70
_ALONE = 3  # Concepts side by side, where there are no training images to show.
_RULE, _PALE = "#dde2e9", "#e9ecf0"


class _Bar(NamedTuple):
    lead: float
    text: str
    whose: str = ""
    concept: Reason | None = None


@contextmanager
def drawing(explanation: Reasoning) -> Iterator[Sheet]:
    """The sheet must be saved inside."""
    concepts = [*explanation.concepts, *(each.concept for each in explanation.differences)]
    words = [explanation.sentence, *explanation.display_names.values(), *(each.phrase for each in concepts)]
    words += [each.class_title for concept in concepts for each in (*concept.examples, *concept.counterexamples)]
    words += explanation.hierarchy.lines() if explanation.hierarchy else []
    with styled(fonts_for(words)[0]):
        yield _sheet(explanation)


def _sheet(explanation: Reasoning) -> Sheet:
    corrected = [each for each in explanation.concepts if each.is_corrected]
    others = (each for each in explanation.concepts if (each.is_own or each.is_present) and not each.is_corrected)
    wanted = [*corrected, *others]
    shown = sorted(
        wanted[:_MOST_REASONS] or explanation.concepts[:_ALONE], key=lambda each: (not each.is_present, -each.share)
    )
    unshared_first = sorted(explanation.differences, key=lambda each: bool(each.label_share))
    rivals = [each.concept for each in unshared_first if each.of_runner_up and not each.of_label]
    has_examples, bars = any(each.examples for each in (*shown, *rivals)), _bars(explanation)
    across = 1 if has_examples else _ALONE
    rivals = rivals[: _MOST_RIVALS if has_examples else _ALONE]
    band = _TITLE + TILE + CAPTION + 6
    tree = _PHOTO + 2 * _MARGIN + _BANNER * (explanation.unfamiliar is not False)
    why = tree + tree_figure.height_of(explanation)
    why_not = why + _HEADING + band * -(-len(shown) // across) + 8
    chart = why_not + (_HEADING + band * -(-len(rivals) // across) if rivals else _TITLE)
    sheet = Sheet(_RIGHT + _MARGIN, chart + _BAR * (len(bars) + 1) + _MARGIN + 10)
    label, other = (explanation.display_names[name] for name in (explanation.label, explanation.runner_up))

    _answer(sheet, explanation, shown)
    tree_figure.draw(sheet, explanation, _MARGIN, tree, _RIGHT)
    sections = (why, f"Why {label}", shown), (why_not, f"Why not {other}", rivals)
    for top, title, reasons in sections:
        sheet.pen.line([(_MARGIN, top), (_RIGHT, top)], GREY)
        sheet.text(_MARGIN, top + 28, title, 13, weight="bold")
        if reasons:
            _headings(sheet, top + _HEADING - 8, reasons)
        for place, reason in enumerate(reasons):
            row, column = divmod(place, across)
            width = (_RIGHT - _MARGIN + _APART) // across
            corner = _MARGIN + column * width, top + _HEADING + row * band
            _row(sheet, explanation.image, reason, corner, width - _APART, has_examples)
    _chart(sheet, chart, bars, label, other)
    return sheet


def _answer(sheet: Sheet, explanation: Reasoning, shown: Sequence[Reason]) -> None:
    sheet.paste(crops.fitted_into(explanation.image, _PHOTO), _MARGIN, _MARGIN, _PHOTO)
    left, baseline = _PHOTO + 2 * _MARGIN, _MARGIN - 4
    for line in wrapped(explanation.sentence, (_RIGHT - left) / em_of(13, is_bold=True), 4):
        sheet.text(left, baseline := baseline + 28, line, 13, weight="bold")
    baseline += 10
    for line in _numbers(explanation, shown, explanation.display_names):
        sheet.text(left, baseline := baseline + 22, line, 9.5, color=SOFT)
    legend = "A glow shows where a concept is read, and how strongly. In a crop, a thin line marks that place."
    if not any(each.has_a_place for each in shown):
        legend = "No heatmap is drawn, since the model does not know where these concepts' parts are."
    sheet.text(left, _MARGIN + _PHOTO, legend, 8.5, color=SOFT)
    top = _PHOTO + 2 * _MARGIN - 8
    if explanation.unfamiliar:
        sheet.pen.rectangle((_MARGIN, top, _RIGHT, top + _BANNER - 6), "#f7d58a")
        warning = "this image is unlike the training images. Do not rely on its label, its set or the reasons."
        sheet.text(_MARGIN + 10, top + 24, f"Unfamiliar: {warning}", 11, weight="bold")
    elif explanation.unfamiliar is None:
        unchecked = f"Not checked for being unfamiliar. {explanation.unfamiliar_reason}"
        sheet.text(_MARGIN, top + 24, unchecked, 8, color=SOFT)


def _numbers(explanation: Reasoning, shown: Sequence[Reason], names: Mapping[str, str]) -> list[str]:
    chosen = explanation.prediction_set[:_MOST_IN_SET]
    members = ", ".join(f"{names[name]} {explanation.probabilities[name]:.0%}" for name in chosen)
    more = len(explanation.prediction_set) - len(chosen)
    others = [each for each in explanation.concepts if each not in shown]
    rest = f", {sum(each.share for each in others):+.2f} from {len(others):,} others" * bool(others)
    rest += f", {explanation.bias:+.2f} of bias" * bool(explanation.bias)
    summed = f": {sum(each.share for each in shown):.2f} from" if rest else ", the sum of"
    lines = [
        f"Prediction set: {members}" + f" and {more:,} more" * (more > 0),
        f"The label's score (logit) is {explanation.logit:.2f}{summed} the concepts below{rest}",
        f"{names[explanation.runner_up]} scores {explanation.runner_up_logit:.2f}",
    ]
    if explanation.label_before is not None:
        lines.append(f"Without the corrections: {names[explanation.label_before]}")
        lines.append("A corrected set carries no guarantee.")
    return lines


def _headings(sheet: Sheet, baseline: int, reasons: Sequence[Reason]) -> None:
    sheet.text(_MARGIN, baseline, "This image: where, and enlarged", 9, color=SOFT)
    if any(each.examples for each in reasons):
        sheet.text(_HAVING_LEFT, baseline, "Training images that have it", 9, color=BLUE, weight="bold")
    if any(each.counterexamples for each in reasons):
        sheet.text(_LACKING_LEFT, baseline, "Similar ones that lack it", 9, color=SOFT, weight="bold")


def _row(sheet: Sheet, image: Image.Image, reason: Reason, corner: tuple[int, int], width: int, is_wide: bool) -> None:
    (left, top), right = corner, corner[0] + width
    sheet.pen.line([corner, (right, top)], _RULE)
    _badge(sheet, left, top + 6, reason)
    tag = f"concept {reason.tag}" if not reason.place and not reason.phrase.startswith(("concept ", "feature ")) else ""
    corrected = f"set to {reason.value:g}" * reason.is_corrected
    place = f"place {reason.place.title}" if reason.place else ""
    notes = [*filter(None, [tag, place, origin(reason.model_labelled_by, reason.correlation), corrected])]
    adds, room = f"adds {reason.share:+.2f}", width - _BADGE - 8 - 620 * is_wide
    end = sheet.text(left + _BADGE + 8, top + 22, reason.phrase, 11, room, weight="bold")
    if is_wide:
        sheet.text(end + 12, top + 22, ", ".join(notes), 8.5, right - 200 - end, color=SOFT)
        _gauge(sheet, right - 100 - _GAUGE, top + 13, reason)
        sheet.text(right, top + 22, adds, 9, 100, ha="right")
    else:
        beside = left + 2 * _STEP + 4
        _gauge(sheet, beside, top + _TITLE + 4, reason)
        lines = [adds, *(line for note in notes for line in wrapped(note, (right - beside) / em_of(8.5), 2))]
        for number, line in enumerate(lines):
            sheet.text(beside, top + _TITLE + 34 + 18 * number, line, 8.5, right - beside + 12, color=SOFT)

    photo = crops.fitted_into(image, TILE)
    if reason.place and not reason.place.is_known:
        sheet.paste(photo, left, top + _TITLE)
        for number, line in enumerate(wrapped(reason.place.remedy, TILE / em_of(7.5), 8)):
            sheet.text(left + _STEP, top + _TITLE + 14 + 16 * number, line, 7.5, TILE + GAP, color=SOFT)
    else:
        where = crops.heated(photo, reason.heatmap, reason.presence)
        sheet.paste(where if reason.is_present else crops.framed(where, reason.heatmap), left, top + _TITLE)
        sheet.paste(crops.crop(image, reason.heatmap, TILE), left + _STEP, top + _TITLE)
    for start, examples in ((_HAVING_LEFT, reason.examples), (_LACKING_LEFT, reason.counterexamples)):
        sheet.tiles(start, top + _TITLE, [_tile(each, reason.has_a_place) for each in examples])


def _tile(example: Example, has_a_place: bool) -> tuple[Image.Image, str]:
    image = open_image(example.file)
    return crops.crop(image, example.heatmap, TILE) if has_a_place else crops.fitted_into(
        image, TILE
    ), example.class_title


def _badge(sheet: Sheet, left: int, top: int, reason: Reason) -> None:
    fill, outline, ink = (BLUE, BLUE, "white") if reason.is_present else ("white", GREY, SOFT)
    sheet.pen.rounded_rectangle((left, top, left + _BADGE, top + 21), 4, fill, outline)
    sheet.text(left + _BADGE / 2, top + 16, reason.verb, 9, _BADGE, color=ink, weight="bold", ha="center")


def _gauge(sheet: Sheet, left: int, top: int, reason: Reason) -> None:
    sheet.pen.rectangle((left, top, left + _GAUGE, top + 8), _PALE)
    if filled := round(_GAUGE * reason.presence):
        sheet.pen.rectangle((left, top, left + filled, top + 8), BLUE if reason.is_present else GREY)


def _bars(explanation: Reasoning) -> list[_Bar]:
    """They sum to the difference of the two logits."""
    label, other = (explanation.display_names[name] for name in (explanation.label, explanation.runner_up))

    def bar(each: Difference) -> _Bar:
        holder = ["neither class", label, other, "both classes"][each.of_label + 2 * each.of_runner_up]
        text = each.statement.removeprefix(f"{each.concept.verb} ")
        return _Bar(each.lead, text, f"a concept of {holder}", each.concept)

    by_size = sorted(map(bar, explanation.differences), key=lambda each: -abs(each.lead))
    bars, rest = sorted(by_size[:_MOST_BARS], key=lambda each: -each.lead), by_size[_MOST_BARS:]
    bars += [_Bar(sum(each.lead for each in rest), f"{len(rest):,} others")] if rest else []
    bias = explanation.bias - explanation.runner_up_bias
    return [*bars, _Bar(bias, "bias")] if bias else bars or [_Bar(0.0, "no term differs")]


def _chart(sheet: Sheet, top: int, bars: Sequence[_Bar], label: str, other: str) -> None:
    """A concept that the image lacks gets a hollow bar, so that it does not look like something seen."""
    reach, longest = 180, max(abs(each.lead) for each in bars) or 1
    middle, total = _RIGHT - reach - 50, sum(each.lead for each in bars)
    sheet.text(_MARGIN, top + 20, f"All that differs between the two: {total:.2f} in the label's favour", 9, color=SOFT)
    sheet.text(middle + 8, top + 20, f"for {label}", 9, reach + 42, color=BLUE)
    sheet.text(middle - 8, top + 20, f"for {other}", 9, reach + 42, color="#a34700", ha="right")
    sheet.pen.line([(middle, top + 6), (middle, top + _BAR * (len(bars) + 1) + 4)], GREY)
    for place, (lead, text, whose, concept) in enumerate(bars, start=1):
        y, end = top + place * _BAR + 4, middle + round(reach * lead / longest)
        if concept:
            _badge(sheet, _MARGIN, y, concept)
        after = sheet.text(_MARGIN + _BADGE + 8, y + 16, text, 9.5, 380)
        sheet.text(after + 10, y + 16, whose, 8.5, middle - reach - 60 - after, color=SOFT)
        colour, is_hollow = BLUE if lead > 0 else ORANGE, bool(concept and not concept.is_present)
        sheet.pen.rectangle(
            (min(middle, end), y + 3, max(middle, end), y + 18), "white" if is_hollow else colour, colour, 2
        )
        beyond, side = (end + 5, "left") if lead > 0 else (end - 5, "right")
        sheet.text(beyond, y + 16, f"{abs(lead):.2f}", 8.5, 60, ha=side)
