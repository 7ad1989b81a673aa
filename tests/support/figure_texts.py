"""The texts that a figure draws, and whether they can be read."""

import itertools

from matplotlib.figure import Figure
from matplotlib.text import Text

from conceptlight.report import drawing, style


def drawn_texts(figure, monkeypatch):
    """Each text that reaches the canvas, with its box."""
    style.rendered(figure)
    found, draw = [], Text.draw

    def recording(text, renderer):
        draw(text, renderer)
        if text.get_visible() and text.get_text().strip():
            found.append((text.get_text(), text.get_window_extent(renderer).padded(-1.5)))

    with monkeypatch.context() as patch:
        patch.setattr(Text, "draw", recording)
        style.rendered(figure)
    return found


def legible_texts(figure, monkeypatch):
    texts = drawn_texts(figure, monkeypatch)
    assert [text for text, box in texts if figure.bbox.count_contains(box.corners()) < 4] == []
    assert [(one[0], other[0]) for one, other in itertools.combinations(texts, 2) if one[1].overlaps(other[1])] == []
    return [text for text, _ in texts]


def figure_of(findings, name):
    return findings.figures(findings.class_names, findings.concept_names)[name]()


def summaries(findings):
    makers = drawing.figure_makers(findings, findings.class_names, findings.concept_names)
    return {name: figure for name, make in makers.items() if isinstance(figure := make(), Figure)}
