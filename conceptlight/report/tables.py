"""The page's tables of metrics. Every metric appears in one, and a column that no model has is left out."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from conceptlight.report.findings import Findings
from conceptlight.report.names import model_title

_UNREADABLE = ("dense", "probe")


class Column(NamedTuple):
    key: str
    title: str
    style: str
    better: int = 0
    """1 if higher is better, -1 if lower is, 0 if neither."""


class Cell(NamedTuple):
    text: str = ""
    spread: str = ""
    is_best: bool = False


@dataclass(frozen=True)
class Table:
    title: str
    corner: str
    columns: Sequence[Column]
    rows: Sequence[tuple[str, Sequence[Cell]]]


_GROUPS = {
    "Prediction": (
        Column("accuracy", "Accuracy", ".1%", 1),
        Column("concepts_per_feature", "Concepts a feature", ".2f"),
        Column("thr_fuzziness", "THR fuzziness", ".3f", -1),
        Column("aps_fuzziness", "APS fuzziness", ".3f", -1),
        Column("thr_ace", "THR ACE", ".2%", -1),
        Column("aps_ace", "APS ACE", ".2%", -1),
        Column("nll", "NLL", ".3f", -1),
    ),
    "Prediction sets": (
        Column("thr_coverage", "THR coverage", ".1%"),
        Column("thr_set_size", "THR set size", ".2f", -1),
        Column("aps_coverage", "APS coverage", ".1%"),
        Column("aps_set_size", "APS set size", ".2f", -1),
        Column("thr_worst_class_coverage", "THR coverage of the worst class", ".0%"),
        Column("aps_worst_class_coverage", "APS coverage of the worst class", ".0%"),
    ),
    "Concepts": (
        Column("effective_concepts_per_feature", "Effective concepts a feature", ".2f"),
        Column("gt_concept_similarity", "Similarity by ground truth", ".3f", 1),
        Column("dino_concept_similarity", "Similarity by DINO", ".3f", 1),
        Column("mixed_origin_features", "Features that mix origins", ".0f", -1),
        Column("concept_accuracy", "Concept accuracy", ".1%", 1),
        Column("majority_concept_accuracy", "Always the majority value", ".1%"),
        *(Column(f"corrected_{n}_accuracy", f"Accuracy, {n}% corrected", ".1%", 1) for n in (10, 50, 100)),
    ),
    "Other accuracies": (
        Column("balanced_accuracy", "Balanced", ".1%", 1),
        *(Column(f"top{k}_accuracy", f"Top {k}", ".1%", 1) for k in (2, 5, 10, 20)),
        Column("shifted_accuracy", "With misleading backgrounds", ".1%", 1),
    ),
    "QPM's measures of readability": (
        Column("sid5", "SID@5", ".1%", 1),
        Column("class_independence", "Class independence", ".1%", 1),
        Column("contrastiveness", "Contrastiveness", ".1%", 1),
        Column("structural_grounding", "Structural grounding", ".1%", 1),
    ),
}
_PLACES = {"pointing": "Pointing", "map": "mAP", "miou": "mIoU"}
_HEATMAPS = {"": "{}", "rollout_": "{}, rollout", "prior_": "{}, baseline"}


def metric_tables(findings: Findings) -> list[Table]:
    tables = [_of_models(findings, title, columns) for title, columns in _GROUPS.items()]
    places, shown = _localization(findings)
    shown |= {f"{model}/{column.key}" for model in findings.models for group in _GROUPS.values() for column in group}
    rest = [(key, [Cell(f"{value:.4g}")]) for key, value in findings.metrics.items() if key not in shown]
    tables += [places, Table("Other metrics", "Key", [Column("", "Value", "")], rest)]
    return [table for table in tables if table.rows]


def _of_models(findings: Findings, title: str, columns: Sequence[Column]) -> Table:
    cells = {column: own for column in columns if (own := _cells(findings, column))}
    models = [model for model in findings.models if any(model in own for own in cells.values())]
    rows = [(model_title(model), [own.get(model, Cell()) for own in cells.values()]) for model in models]
    return Table(title, "Model", list(cells), rows)


def _cells(findings: Findings, column: Column) -> dict[str, Cell]:
    values = {model: findings.metrics.get(f"{model}/{column.key}", math.nan) for model in findings.models}
    texts = {model: format(value, column.style) for model, value in values.items() if not math.isnan(value)}
    rivals = [model for model in texts if model not in _UNREADABLE]
    best = None
    if column.better and len({texts[model] for model in rivals}) > 1:
        best = texts[max(rivals, key=lambda model: column.better * values[model])]
    spreads = {model: findings.spread.get(f"{model}/{column.key}") for model in texts}
    return {
        model: Cell(
            texts[model],
            "" if spread is None else format(spread, column.style),
            model in rivals and texts[model] == best,
        )
        for model, spread in spreads.items()
    }


def _localization(findings: Findings) -> tuple[Table, set[str]]:
    """A row for each part, and the keys that the table shows."""
    metrics = findings.metrics
    every = [
        Column(f"dotcbm/{kind}{key}", form.format(title), ".2f", 1)
        for kind, form in _HEATMAPS.items()
        for key, title in _PLACES.items()
    ]
    columns = [column for column in every if column.key in metrics]
    parts = sorted(key.removeprefix("dotcbm/pointing_") for key in metrics if key.startswith("dotcbm/pointing_"))
    suffixes = [("All parts", ""), *((part, f"_{part}") for part in parts)] if columns else []
    keys = [(name, [column.key + suffix for column in columns]) for name, suffix in suffixes]
    rows = [(name, [Cell(f"{metrics[key]:.2f}") if key in metrics else Cell() for key in own]) for name, own in keys]
    return Table("Where the heatmaps find each part", "Part", columns, rows), {key for _, own in keys for key in own}
