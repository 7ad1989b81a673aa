"""Groups of runs that differ only in K and m, and their heatmaps (MonoQPM, figures 9, 10 and 18 to 20)."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from conceptlight.compare.comparison import Group, Score, grouped, in_words, labels
from conceptlight.io.own_files import OwnFiles
from conceptlight.methods import model_title
from conceptlight.runs.run_state import canonical

SIZE_KEYS = ("assign.n_features", "assign.n_per_class")
SPLIT_MODELS = ("ward1", "ward2", "monoqpm")
AGAINST_QPM = {"thr_fuzziness": "THR fuzziness", "aps_fuzziness": "APS fuzziness", "nll": "NLL"}
_HEATMAPS = ("concepts_per_feature", "accuracy", *AGAINST_QPM)

Cells = dict[tuple[int, int], float]


@dataclass(frozen=True)
class Grid:
    """`cells` is keyed by K and m. `title` holds the settings that tell it from the other grids."""

    title: str
    cells: dict[tuple[int, int], Group]

    def means(self, model: str, metric: str, scale: float = 1) -> Cells:
        return self._values(model, metric, lambda score: scale * score.value.mean)

    def percent_of_qpm(self, model: str, metric: str) -> Cells:
        return self._values(model, metric, lambda s: None if (c := s.relative_change) is None else 100 * (1 + c))

    def _values(self, model: str, metric: str, value_of: Callable[[Score], float | None]) -> Cells:
        scores = {cell: group.score(model, metric) for cell, group in self.cells.items()}
        return {cell: value for cell, score in scores.items() if score and (value := value_of(score)) is not None}


def grids_of(groups: Sequence[Group]) -> list[Grid]:
    def others(group: Group) -> dict[str, object]:
        return {key: value for key, value in group.settings.items() if key not in SIZE_KEYS}

    def cell(group: Group) -> tuple[int, int]:
        n_features, n_per_class = (group.settings[key] for key in SIZE_KEYS)
        return n_features, n_per_class

    sized = [group for group in groups if all(group.settings.get(key) for key in SIZE_KEYS)]
    found = [alike for alike in grouped(sized, lambda group: canonical(others(group))) if len(alike) > 1]
    titles = labels([(others(alike[0]), alike[0].runs[0]) for alike in found])
    return [Grid(in_words(title), {cell(g): g for g in alike}) for title, alike in zip(titles, found, strict=True)]


def place_for_heatmaps(folder: Path, option: str) -> OwnFiles:
    """Refuses a folder where they would replace the user's files. `option` is the one that names it."""
    names = [f"grid_{metric}.{kind}" for metric in _HEATMAPS for kind in ("png", "pdf")]
    own = OwnFiles(folder, "heatmaps", names, f"or pass another {option}")
    if not own.has_record and len(own.present()) == len(names):  # Version 0.1 drew them all, and kept no record.
        own.adopt(own.present())
    own.refuse_to_lose()
    return own


def write_heatmaps(grids: Sequence[Grid], own: OwnFiles) -> None:
    """A PDF and a PNG for each quantity, with panels for each grid."""
    from conceptlight.compare import grid_plots  # matplotlib takes a second, and only this needs it.

    def panel(grid: Grid, model: str, values: Cells) -> grid_plots.Heatmap:
        counts = sorted({len(group.runs) for group in grid.cells.values()})
        seeds = f"{counts[0]} to " * (len(counts) > 1) + f"{counts[-1]} seed{'s' * (counts[-1] > 1)}"
        title = f"{model_title(model)}, {seeds}\n{grid.title}".strip()
        return grid_plots.Heatmap(title, dict.fromkeys(grid.cells, math.nan) | values)

    for metric, quantity, scale, decimals in (
        ("concepts_per_feature", "Concepts a feature", 1, 2),
        ("accuracy", "Accuracy (%)", 100, 1),
    ):
        panels = [panel(grid, "monoqpm", grid.means("monoqpm", metric, scale)) for grid in grids]
        with own.guarding():
            grid_plots.save(grid_plots.heatmaps(panels, quantity, decimals), own.folder / f"grid_{metric}")
    for metric, name in AGAINST_QPM.items():
        panels = [panel(grid, model, grid.percent_of_qpm(model, metric)) for grid in grids for model in SPLIT_MODELS]
        figure = grid_plots.heatmaps(panels, f"{name} (% of QPM's)", decimals=0, neutral=100)
        with own.guarding():
            grid_plots.save(figure, own.folder / f"grid_{metric}")
