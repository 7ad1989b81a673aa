"""Writes a run's figures and its page."""

import logging
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from PIL import Image

from conceptlight.io.files import write_text
from conceptlight.io.own_files import guard_of
from conceptlight.progress import progress_bar
from conceptlight.report import class_figures, curve_figures, page
from conceptlight.report.findings import Findings
from conceptlight.report.lettering import fonts_for
from conceptlight.report.pieces import FigureMakers
from conceptlight.report.style import FEATURE_DPI, compressed, rendered, styled, write_pdf, write_png
from conceptlight.runs.run_files import figure_names

log = logging.getLogger("conceptlight")

_TABLE_PICTURE_BYTES = 150_000
_PAGE_PICTURE_BYTES = 2_000_000  # For all features together.


@dataclass(frozen=True)
class Drawn:
    """
    Attributes:
        figures: The summary PNGs, by short name.
        features: Each feature's picture, if there are any, of at most 150 kB as a JPEG of Pillow's default quality.
    """

    figures: dict[str, Path]
    features: dict[int, Image.Image]


def draw_report(findings: Findings, run_folder: Path, show_progress: bool = False) -> Drawn:
    """Write `figures/` and `report.html`, and remove the figures of an earlier report that this one lacks."""
    folder, drawn, pictures = run_folder / "figures", Drawn({}, {}), dict[str, Image.Image]()
    fonts, missing = fonts_for(findings.drawn_words())
    if missing:
        log.warning(
            "No installed font has some letters of the names, such as %r. The figures show boxes and the name's "
            "number. Install a font for them, such as Noto, and delete matplotlib's font cache.",
            min(missing),
        )
    names = _drawable(findings.class_names, missing)
    summaries = figure_makers(findings, names, _drawable(findings.concept_names, missing))
    of_features, features, filed = findings.feature_pictures(names), {}, figure_names(findings.method)

    def file_away(feature: int, concepts: Image.Image, workings: Image.Image | None) -> None:
        write_png(_stacked([*filter(None, (concepts, workings))]), folder / "features" / f"{feature}.png", FEATURE_DPI)
        drawn.features[feature], _ = compressed(concepts, "jpeg", _TABLE_PICTURE_BYTES)
        if workings:
            features[feature] = page.lossy(workings, _PAGE_PICTURE_BYTES / len(of_features))

    with (
        styled(fonts),
        ThreadPoolExecutor(1) as filer,  # It compresses one feature's picture while the next is drawn.
        progress_bar("report", show=show_progress, total=len(summaries) + len(of_features), unit="figure") as bar,
    ):
        for name, make in summaries.items():
            if figure := make():
                pictures[name] = rendered(figure) if isinstance(figure, Figure) else figure
                if name in filed:
                    drawn.figures[name] = folder / f"{name}.png"
                    write_png(pictures[name], drawn.figures[name], getattr(figure, "dpi", FEATURE_DPI))
                    if isinstance(figure, Figure):
                        write_pdf(figure, folder / f"{name}.pdf")
            bar.update()
        filing = filer.submit(lambda: None)
        for feature, draw in enumerate(of_features):
            concepts, workings = draw()
            filing.result()
            filing = filer.submit(copy_context().run, partial(file_away, feature, concepts, workings))
            bar.update()
        filing.result()
    figures = {name: page.sharp(picture) for name, picture in pictures.items()}
    write_text(run_folder / "report.html", page.html(findings, figures, features))
    _remove_stale(folder, filed, drawn)
    return drawn


def figure_makers(findings: Findings, names: Sequence[str], concept_names: Sequence[str]) -> FigureMakers:
    """Those of every report, and the method's own."""
    return {
        "set_sizes": partial(curve_figures.set_sizes, findings),
        "confusion": partial(class_figures.confusion, findings, names),
        "classes": partial(class_figures.classes, findings, names),
        **findings.figures(names, concept_names),
    }


def _stacked(pictures: Sequence[Image.Image]) -> Image.Image:
    return Image.fromarray(np.vstack([np.asarray(each) for each in pictures]))


def _drawable(names: Sequence[str], missing: set[str]) -> list[str]:
    """A row of boxes names nothing, so such a name gets the number that the page gives it."""
    return [name if missing.isdisjoint(name) else f"#{index} {name}" for index, name in enumerate(names)]


def _remove_stale(folder: Path, filed: Sequence[str], drawn: Drawn) -> None:
    """Only those that the run's record shows to be an earlier report's."""
    lacking = [name for name in filed if name not in drawn.figures]
    stale = [folder / f"{name}.{kind}" for name in lacking for kind in ("png", "pdf")]
    numbered = (path for path in folder.glob("features/*.png") if path.stem.isdecimal())
    for path in [*stale, *(path for path in numbered if int(path.stem) not in drawn.features)]:
        if guard := guard_of(path):
            guard.remove(path)
