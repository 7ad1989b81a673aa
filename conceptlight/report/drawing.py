"""Writes a run's figures and its page."""

import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from matplotlib.figure import Figure
from PIL import Image

from conceptlight.io.files import write_text
from conceptlight.io.own_files import guard_of
from conceptlight.progress import progress_bar
from conceptlight.report import class_figures, concept_figures, curve_figures, feature_figures, page
from conceptlight.report.findings import DOTCBMFindings, Findings, QPMFindings
from conceptlight.report.lettering import fonts_for
from conceptlight.report.names import SUMMARY_FIGURES
from conceptlight.report.style import compressed, rendered, styled, write_pdf, write_png

log = logging.getLogger("conceptlight")

_EXAMPLES = 800  # In all, since each costs a pass of the network.
_MOST_ROWS = 3
_TABLE_PICTURE_BYTES = 150_000
_PAGE_PICTURE_BYTES = 8_000_000  # For all features together.


@dataclass(frozen=True)
class Drawn:
    """
    Attributes:
        figures: The summary PNGs, by short name.
        features: A picture for each feature of a QPM, of at most 150 kB as a JPEG of Pillow's default quality.
    """

    figures: dict[str, Path]
    features: dict[int, Image.Image]


def draw_report(findings: Findings, run_folder: Path, show_progress: bool = False) -> Drawn:
    """Write `figures/` and `report.html`, and remove the figures of an earlier report that this one lacks."""
    folder, drawn, pictures = run_folder / "figures", Drawn({}, {}), dict[str, Image.Image]()
    concept_names = findings.concept_names if isinstance(findings, DOTCBMFindings | QPMFindings) else []
    origins = findings.origins.tolist() if isinstance(findings, QPMFindings) and findings.origins is not None else []
    fonts, missing = fonts_for([*findings.class_names, *concept_names, *map(str, origins)])
    if missing:
        log.warning(
            "No installed font has some letters of the names, such as %r. The figures show boxes and the name's "
            "number. Install a font for them, such as Noto, and delete matplotlib's font cache.",
            min(missing),
        )
    names = _drawable(findings.class_names, missing)
    summaries = _summaries(findings, names, _drawable(concept_names, missing))
    n_features = len(findings.split.inactive_value) if isinstance(findings, QPMFindings) else 0
    features = {}
    with (
        styled(fonts),
        progress_bar("report", show=show_progress, total=len(summaries) + n_features, unit="figure") as bar,
    ):
        for name, make in summaries.items():
            if figure := make():
                pictures[name], drawn.figures[name] = rendered(figure), folder / f"{name}.png"
                write_png(pictures[name], drawn.figures[name], figure.dpi)
                write_pdf(figure, folder / f"{name}.pdf")
            bar.update()
        if isinstance(findings, DOTCBMFindings) and (figure := curve_figures.interventions(findings)):
            pictures["interventions"] = rendered(figure)
        if isinstance(findings, QPMFindings):
            for feature, picture in enumerate(_feature_pictures(findings, names, n_features)):
                write_png(picture, folder / "features" / f"{feature}.png", feature_figures.DPI)
                drawn.features[feature], _ = compressed(picture, "jpeg", _TABLE_PICTURE_BYTES)
                features[feature] = page.lossy(picture, _PAGE_PICTURE_BYTES / n_features)
                bar.update()
    figures = {name: page.lossless(picture) for name, picture in pictures.items()}
    write_text(run_folder / "report.html", page.html(findings, figures, features))
    _remove_stale(folder, drawn)
    return drawn


def _drawable(names: Sequence[str], missing: set[str]) -> list[str]:
    """A row of boxes names nothing, so such a name gets the number that the page gives it."""
    return [name if missing.isdisjoint(name) else f"#{index} {name}" for index, name in enumerate(names)]


def _summaries(
    findings: Findings, names: Sequence[str], concept_names: Sequence[str]
) -> dict[str, Callable[[], Figure | None]]:
    makers: dict[str, Callable[[], Figure | None]] = {
        "set_sizes": partial(curve_figures.set_sizes, findings),
        "confusion": partial(class_figures.confusion, findings, names),
        "classes": partial(class_figures.classes, findings, names),
    }
    if isinstance(findings, QPMFindings):
        makers["ward_sweep"] = partial(curve_figures.ward_sweep, findings)
        makers["temperature"] = partial(curve_figures.temperature, findings)
        makers["feature_origin"] = partial(curve_figures.feature_origin, findings)
        makers["class_concepts"] = partial(concept_figures.qpm_classes, findings, names)
        makers["confused_pair"] = partial(concept_figures.qpm_pair, findings, names)
    if isinstance(findings, DOTCBMFindings):
        makers["class_concepts"] = partial(concept_figures.dotcbm_classes, findings, names, concept_names)
        makers["confused_pair"] = partial(concept_figures.dotcbm_pair, findings, names, concept_names)
    return makers


def _feature_pictures(findings: QPMFindings, names: Sequence[str], n_features: int) -> Iterator[Image.Image]:
    rows = min(max(_EXAMPLES // (n_features * feature_figures.COLUMNS), 1), _MOST_ROWS)
    for feature in range(n_features):
        yield feature_figures.feature_picture(findings, feature, names, rows * feature_figures.COLUMNS)


def _remove_stale(folder: Path, drawn: Drawn) -> None:
    """Only those that the run's record shows to be an earlier report's."""
    lacking = [name for name in SUMMARY_FIGURES if name not in drawn.figures]
    stale = [folder / f"{name}.{kind}" for name in lacking for kind in ("png", "pdf")]
    numbered = (path for path in folder.glob("features/*.png") if path.stem.isdecimal())
    for path in [*stale, *(path for path in numbered if int(path.stem) not in drawn.features)]:
        if guard := guard_of(path):
            guard.remove(path)
