"""An explanation as one picture: the answer, a tile for each concept, and why not the runner-up."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from PIL import Image

from conceptlight.arrays import Array
from conceptlight.io.images import open_image
from conceptlight.report.lettering import fitted, fonts_for, two_lines
from conceptlight.report.plots import overlay
from conceptlight.report.style import BLUE, GREY, ORANGE, styled
from conceptlight.serving.examples import PER_CONCEPT
from conceptlight.serving.reasons import Reason, Reasoning

_COLUMNS, _MOST_TILES, _MOST_BARS, _MOST_IN_SET = 5, 20, 8, 4
# In inches.
_TILE, _GAP, _CAPTION, _HEADING, _BAR, _BANNER = 1.8, 0.15, 0.5, 0.4, 0.2, 0.35
_SMALL = (_TILE - 0.04 * (PER_CONCEPT - 1)) / PER_CONCEPT
_WIDTH = _COLUMNS * (_TILE + _GAP) + _GAP


class _Page:
    """Placed in inches from the top left, so that no name, however long, moves anything."""

    def __init__(self, height: float) -> None:
        self.figure, self.height = Figure((_WIDTH, height), dpi=120), height

    def axes(self, left: float, top: float, width: float, height: float) -> Axes:
        return self.figure.add_axes(
            (left / _WIDTH, 1 - (top + height) / self.height, width / _WIDTH, height / self.height)
        )

    def picture(self, image: Image.Image, left: float, top: float, side: float) -> None:
        axes = self.axes(left, top, side, side)
        axes.imshow(image)
        axes.set_axis_off()

    def text(self, text: str, left: float, top: float, size: float = 9, weight: str = "normal", **style: Any) -> None:
        self.figure.text(left / _WIDTH, 1 - top / self.height, text, size=size, weight=weight, va="top", **style)


@contextmanager
def drawing(explanation: Reasoning) -> Iterator[Figure]:
    """The figure must be saved inside."""
    names = [explanation.label, explanation.runner_up, *explanation.prediction_set]
    names += [each.name for each in explanation.concepts] + [each.name for each in explanation.differences]
    with styled(fonts_for(names)[0]):
        yield _figure(explanation)


def _figure(explanation: Reasoning) -> Figure:
    corrected = [each for each in explanation.concepts if each.is_corrected]
    wanted = [*corrected, *(each for each in explanation.concepts if each.is_own and not each.is_corrected)]
    shown = sorted(wanted[:_MOST_TILES] or explanation.concepts[:_COLUMNS], key=lambda each: -each.share)
    has_examples = any(each.examples for each in shown)
    band = _CAPTION + _TILE + (_SMALL + 0.04) * has_examples + _GAP
    bars, start = _bars(explanation), _TILE + 2 * _GAP + _HEADING + _BANNER * (explanation.unfamiliar is not False)
    end = start + band * math.ceil(len(shown) / _COLUMNS)
    page = _Page(end + _HEADING + _BAR * len(bars) + 0.6)

    page.picture(explanation.image, _GAP, _GAP, _TILE)
    page.text(fitted(explanation.label, 32), _TILE + 2 * _GAP, _GAP, 14, "bold")
    page.text("\n".join(_answer(explanation, shown)), _TILE + 2 * _GAP, _GAP + 0.4)
    if explanation.unfamiliar:
        warning = (
            "Unfamiliar: this image is unlike the training images. Do not rely on its label, its set or the reasons."
        )
        page.text(warning, _GAP + 0.06, _TILE + 2 * _GAP, 11, "bold", bbox={"color": ORANGE, "alpha": 0.45, "pad": 4})
    elif explanation.unfamiliar is None:
        page.text(f"Not checked for being unfamiliar. {explanation.unfamiliar_reason}", _GAP, _TILE + 2 * _GAP, 8)
    page.text("Why", _GAP, start - _HEADING, 11, "bold")
    note = "Each heatmap is scaled to its own range." + " Under it are training images of the concept." * has_examples
    page.text(note, _GAP + 0.55, start - _HEADING + 0.03, 8)
    for index, reason in enumerate(shown):
        row, column = divmod(index, _COLUMNS)
        _tile(page, explanation.image, reason, _GAP + column * (_TILE + _GAP), start + row * band - 0.1)
    page.text(f"Why not {fitted(explanation.runner_up, 45)}", _GAP, end, 11, "bold")
    _draw_bars(page.axes(0.4 * _WIDTH, end + _HEADING, 0.55 * _WIDTH, _BAR * len(bars)), bars)
    return page.figure


def _answer(explanation: Reasoning, shown: Sequence[Reason]) -> list[str]:
    members = [fitted(name, 24) for name in explanation.prediction_set[:_MOST_IN_SET]]
    more = len(explanation.prediction_set) - len(members)
    rows = [", ".join(members[start : start + 2]) for start in range(0, len(members), 2)]
    lines = ["Prediction set: " + ",\n    ".join(rows) + f" and {more:,} more" * (more > 0)]
    total = f"Logit {explanation.logit:.2f} = {sum(each.share for each in shown):.2f} from the concepts below"
    if n_others := len(explanation.concepts) - len(shown):
        total += (
            f", {sum(each.share for each in explanation.concepts if each not in shown):+.2f} from {n_others:,} others"
        )
    lines.append(total + f", {explanation.bias:+.2f} of bias" * bool(explanation.bias))
    lines.append(f"{fitted(explanation.runner_up, 40)} has {explanation.runner_up_logit:.2f}")
    if explanation.label_before is not None:
        lines.append(f"Without the corrections: {fitted(explanation.label_before, 40)}")
        lines.append("A corrected set carries no guarantee.")
    return lines


def _tile(page: _Page, image: Image.Image, reason: Reason, left: float, top: float) -> None:
    page.text("\n".join(filter(None, two_lines(reason.name, 15.5))), left, top, 8)
    value = f"set to {reason.value:g}" if reason.is_corrected else f"activation {reason.value:.2f}"
    numbers = f"{reason.share:+.2f}" + f", {value}" * (reason.share != reason.value or reason.is_corrected)
    page.text(numbers, left, top + _CAPTION - 0.18, 8, "bold")
    page.picture(_heated(image, reason.heatmap), left, top + _CAPTION, _TILE)
    for index, example in enumerate(reason.examples):
        picture = _heated(open_image(example.file), example.heatmap, spotlight=True)
        page.picture(picture, left + index * (_SMALL + 0.04), top + _CAPTION + _TILE + 0.04, _SMALL)


def _heated(image: Image.Image, heatmap: Array, spotlight: bool = False) -> Image.Image:
    """A spotlight keeps the colours, which are often what the examples have in common."""
    heat = (heatmap - heatmap.min()) / max(np.ptp(heatmap), 1e-12)
    if not spotlight:
        return overlay(image, heat)
    light = np.asarray(Image.fromarray(heat.astype(np.float32)).resize(image.size, Image.Resampling.BILINEAR))
    return Image.fromarray((np.asarray(image) * (0.3 + 0.7 * light[:, :, None] ** 0.5)).astype(np.uint8))


def _bars(explanation: Reasoning) -> list[tuple[str, float]]:
    """They sum to the difference of the two logits."""
    leads = [(each.name, each.label_share - each.runner_up_share) for each in explanation.differences]
    by_size = sorted(leads, key=lambda lead: -abs(lead[1]))
    bars, rest = sorted(by_size[:_MOST_BARS], key=lambda lead: -lead[1]), by_size[_MOST_BARS:]
    bars += [(f"{len(rest):,} others", sum(lead for _, lead in rest))] if rest else []
    bias = explanation.bias - explanation.runner_up_bias
    return [*bars, ("bias", bias)] if bias else bars or [("no term differs", 0.0)]


def _draw_bars(axes: Axes, bars: Sequence[tuple[str, float]]) -> None:
    names, leads = zip(*bars, strict=True)
    drawn = axes.barh(range(len(bars)), leads, color=[BLUE if lead > 0 else ORANGE for lead in leads])
    axes.bar_label(drawn, [f"{lead:+.2f}" for lead in leads], padding=3, size=8)
    axes.axvline(0, color=GREY, linewidth=0.8)
    axes.set_yticks(range(len(bars)), [fitted(name, 32) for name in names], size=8)
    low, high = min(*leads, 0), max(*leads, 0)
    margin = 0.12 * (high - low) or 1
    axes.set(xlim=(low - margin, high + margin), ylim=(len(bars) - 0.5, -0.5))
    axes.set_xlabel(f"In the label's favour, {sum(leads):+.2f} in all", size=8)
