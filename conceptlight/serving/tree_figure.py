"""An image's hierarchy as a picture: its concepts from the strongest on the left, and the classes on the right."""

from collections.abc import Iterator, Sequence
from itertools import count
from typing import NamedTuple

import numpy as np
from PIL import Image

from conceptlight.io.images import open_image
from conceptlight.report import crops
from conceptlight.report.lettering import wrapped
from conceptlight.report.sheet import SOFT, Sheet, em_of
from conceptlight.report.style import BLUE, GREY, INK
from conceptlight.serving.reasons import Reasoning
from conceptlight.serving.tree import Leaf, Node

_MOST_ROWS, _MOST_NAMES, _MOST_COLUMNS = 8, 4, 6
# In pixels.
_CROP, _ROW, _HEAD, _FOOT, _NAMES, _WIDTH = 68, 112, 92, 34, 250, 1280


class _Row(NamedTuple):
    path: tuple[Node, ...]
    leaves: Sequence[Leaf]


def height_of(explanation: Reasoning) -> int:
    return _HEAD + _ROW * len(_rows(explanation.hierarchy.root)[0]) + _FOOT if explanation.hierarchy else 0


def pictures(explanations: Sequence[Reasoning]) -> Image.Image | None:
    """One under the other, for the report. It must be called inside `styled`."""
    sheets = [Sheet(_WIDTH, height_of(each)) for each in explanations]
    for sheet, explanation in zip(sheets, explanations, strict=True):
        draw(sheet, explanation, 10, 0, _WIDTH - 10)
    return Image.fromarray(np.vstack([np.asarray(sheet.picture()) for sheet in sheets])) if sheets else None


def draw(sheet: Sheet, explanation: Reasoning, left: int, top: int, right: int) -> None:
    if not (tree := explanation.hierarchy):
        return
    sheet.pen.line([(left, top), (right, top)], GREY)
    sheet.text(left, top + 28, "This image's hierarchy", 13, weight="bold")
    for place, line in enumerate(wrapped(tree.sentence, (right - left) / em_of(10), 2)):
        sheet.text(left, top + 54 + 20 * place, line, 10)
    rows, n_hidden = _rows(tree.root)
    step = (right - _NAMES - left - _CROP - 24) // max(4, *(len(row.path) for row in rows))
    sheet.paste(crops.fitted_into(explanation.image, _CROP), left, top + _HEAD, _CROP)
    ends: dict[Node, tuple[int, int]] = {tree.root: (left + _CROP, top + _HEAD + _CROP // 2)}
    for row, y in zip(rows, count(top + _HEAD, _ROW)):
        before = tree.root
        for node, x in zip(row.path, count(left + _CROP + 24, step)):
            if node not in ends:
                _link(sheet, ends[before], (x, y + _CROP // 2), node.leaves())
                ends[node] = _node(sheet, explanation.image, node, x, y, step - 22), y + _CROP // 2
            before = node
        _link(sheet, ends[before], (right - _NAMES - 6, y + _CROP // 2), row.leaves)
        _names(sheet, row.leaves, right - _NAMES, y + _CROP // 2)
    legend = "Each concept in this image and in a training image. A bar is its strength. Blue leads to the set."
    hidden = f" {n_hidden:,} less likely classes are not drawn." * bool(n_hidden)
    sheet.text(left, top + _HEAD + _ROW * len(rows) + 14, legend + hidden, 8.5, color=SOFT)


def _rows(root: Node) -> tuple[list[_Row], int]:
    """Those of the likeliest classes, in the tree's order, and how many classes that leaves out."""

    def of(node: Node, path: tuple[Node, ...]) -> Iterator[_Row]:
        leaves = node.leaves()
        if path and (len(path) == _MOST_COLUMNS or not any(leaf.in_set for leaf in leaves)):
            yield _Row(path, leaves)
            return
        ending = [[_Row(path, node.classes)]] if node.classes else []
        branches = [*ending, *([*of(child, (*path, child))] for child in node.children)]
        yield from (row for own in sorted(branches, key=lambda own: -own[0].leaves[0].probability) for row in own)

    rows = [*of(root, ())]
    kept = sorted(rows, key=lambda row: (not row.leaves[0].in_set, -row.leaves[0].probability))[:_MOST_ROWS]
    return [row for row in rows if row in kept], sum(len(row.leaves) for row in rows if row not in kept)


def _link(sheet: Sheet, start: tuple[int, int], end: tuple[int, int], leaves: Sequence[Leaf]) -> None:
    colour, width = (BLUE, 3) if any(leaf.in_set for leaf in leaves) else (GREY, 1)
    corner = start[0] + (8 if width > 1 else 4)
    sheet.pen.line([start, (corner, start[1]), (corner, end[1]), end], colour, width)


def _node(sheet: Sheet, image: Image.Image, node: Node, x: int, y: int, room: int) -> int:
    """Returns where it ends on the right."""
    assert node.heatmap is not None
    side = min(_CROP, room // 2 - 1)
    tiles = [crops.crop(image, node.heatmap, side)]
    tiles += [crops.crop(open_image(each.file), each.heatmap, side) for each in filter(None, [node.example])]
    for place, tile in enumerate(tiles):
        sheet.paste(tile, x + place * (side + 2), y + (_CROP - side) // 2, side)
    width = len(tiles) * (side + 2) - 2
    sheet.pen.rectangle((x, y + _CROP + 2, x + round(width * node.presence), y + _CROP + 5), INK)
    for place, line in enumerate(wrapped(node.phrase, max(width, side * 2) / em_of(8), 2)):
        sheet.text(x, y + _CROP + 20 + 14 * place, line, 8, room)
    return max(x + width, x + 2 * side + 2)


def _names(sheet: Sheet, leaves: Sequence[Leaf], x: int, middle: int) -> None:
    shown = leaves if len(leaves) <= _MOST_NAMES else leaves[: _MOST_NAMES - 1]
    baselines = count(middle + 14 - 9 * min(len(leaves), _MOST_NAMES), 18)
    for leaf in shown:
        colour, baseline = BLUE if leaf.in_set else SOFT, next(baselines)
        sheet.text(x + 36, baseline, f"{leaf.probability:.0%}", 8.5, 44, color=colour, ha="right")
        sheet.text(
            x + 42, baseline, leaf.title, 9, _NAMES - 42, color=colour, weight="bold" if leaf.in_set else "normal"
        )
    if len(shown) < len(leaves):
        sheet.text(x + 42, next(baselines), f"and {len(leaves) - len(shown):,} more", 8.5, color=SOFT)
