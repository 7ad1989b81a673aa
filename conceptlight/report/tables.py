"""The page's tables of metrics. Every metric appears in one, and a column that no model has is left out."""

import math
from collections.abc import Sequence

from conceptlight.conformal.nonconformity import HIERARCHICAL
from conceptlight.methods import BLACK_BOXES, model_title
from conceptlight.metrics import alphas_to_show, key_at
from conceptlight.report.findings import Findings
from conceptlight.report.pieces import Cell, Column, Table
from conceptlight.report.words import score_title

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
        Column("thr_coherence", "THR coherence", ".3f", 1),
        Column("aps_coherence", "APS coherence", ".3f", 1),
        Column("thr_worst_class_coverage", "THR coverage of the worst class", ".0%"),
        Column("aps_worst_class_coverage", "APS coverage of the worst class", ".0%"),
    ),
    "Concepts": (),
    "Other accuracies": (
        Column("balanced_accuracy", "Balanced", ".1%", 1),
        *(Column(f"top{k}_accuracy", f"Top {k}", ".1%", 1) for k in (2, 5, 10, 20)),
        Column("shifted_accuracy", "With misleading backgrounds", ".1%", 1),
    ),
}
_OF_SETS = (
    Column("coverage", "Coverage", ".1%"),
    Column("set_size", "Set size", ".2f", -1),
    Column("worst_class_coverage", "Coverage of the worst class", ".0%"),
    Column("coherence", "Coherence", ".3f", 1),
    Column("fuzziness", "Fuzziness", ".3f", -1),
    Column("ace", "ACE", ".2%", -1),
)


def metric_tables(findings: Findings) -> list[Table]:
    shared = _of_default_sets(findings) | _GROUPS | _of_further_sets(findings)
    groups = {
        title: (*shared.get(title, ()), *findings.columns.get(title, ())) for title in (*shared, *findings.columns)
    }
    tables = [*(_of_models(findings, title, columns) for title, columns in groups.items()), *findings.tables()]
    shown = {key for table in tables for key in table.keys}
    rest = {key: [Cell(f"{value:.4g}")] for key, value in findings.metrics.items() if key not in shown}
    tables.append(Table("Other metrics", "Key", [Column("", "Value", "")], [*rest.items()], rest.keys()))
    return [table for table in tables if table.rows]


def _of_default_sets(findings: Findings) -> dict[str, tuple[Column, ...]]:
    kinds = ("set_size", "Size", ".2f", -1), ("coverage", "Coverage", ".1%", 0), ("coherence", "Coherence", ".3f", 1)
    columns = (
        Column(key_at(key, alpha), f"{title} at alpha {alpha:g}", style, better)
        for alpha in alphas_to_show(findings.metrics, findings.method.stored_model)
        for key, title, style, better in kinds
    )
    return {"The sets that predict gives": tuple(columns)}


def _of_further_sets(findings: Findings) -> dict[str, tuple[Column, ...]]:
    """Beyond THR and APS with one threshold, a table for each kind."""
    scores = dict.fromkeys([findings.tuning.score, HIERARCHICAL, "thr"])
    kinds = {f"The {score_title(score)} sets": score for score in scores if score not in ("thr", "aps")}
    kinds |= {f"Clustered {score_title(score)} sets": f"{score}_by_cluster" for score in scores}
    return {
        title: tuple(each._replace(key=f"{prefix}_{each.key}") for each in _OF_SETS) for title, prefix in kinds.items()
    }


def _of_models(findings: Findings, title: str, columns: Sequence[Column]) -> Table:
    cells = {column: own for column in columns if (own := _cells(findings, column))}
    models = [model for model in findings.models if any(model in own for own in cells.values())]
    rows = [(model_title(model), [own.get(model, Cell()) for own in cells.values()]) for model in models]
    keys = {f"{model}/{column.key}" for model in findings.models for column in columns}
    return Table(title, "Model", list(cells), rows, keys)


def _cells(findings: Findings, column: Column) -> dict[str, Cell]:
    values = {model: findings.metrics.get(f"{model}/{column.key}", math.nan) for model in findings.models}
    texts = {model: format(value, column.style) for model, value in values.items() if not math.isnan(value)}
    rivals = [model for model in texts if model not in BLACK_BOXES]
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
