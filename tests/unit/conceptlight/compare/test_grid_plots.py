from itertools import combinations

import numpy as np
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.text import Text

from conceptlight.compare import grid_plots


@pytest.mark.parametrize(("n_panels", "n_ks", "n_ms", "neutral"), [(1, 2, 1, None), (4, 4, 4, None), (6, 8, 3, 100)])
def test_no_text_of_a_heatmap_overlaps_or_is_cut_off(n_panels, n_ks, n_ms, neutral):
    rng = np.random.default_rng(0)
    values = {(100 * k, m): rng.uniform(10, 100) for k in range(1, n_ks + 1) for m in range(n_ms)}
    panels = [grid_plots.Heatmap(f"MonoQPM, 3 seeds\n$\\x$ {'WM_long.name=' * 20}", values)] * n_panels
    figure = grid_plots.heatmaps(panels, "APS fuzziness (% of QPM's)", 2, neutral)
    boxes, draw = {}, Text.draw

    def record(text, renderer):
        if text.get_visible() and text.get_text():
            boxes[text] = text.get_window_extent(renderer)
        draw(text, renderer)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Text, "draw", record)
        FigureCanvasAgg(figure).draw()
    assert len(boxes) > n_panels * len(values)
    assert [text for text, box in boxes.items() if figure.bbox.count_contains(box.corners()) < 4] == []
    assert [(a, b) for a, b in combinations(boxes, 2) if boxes[a].overlaps(boxes[b])] == []
