"""The tables and pictures that a finished run leaves in W&B. Names of classes are cells, never keys."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from callbacks.wandb_logging import StagedWandbLogger
from conceptlight.metrics import alphas_to_show, key_at
from conceptlight.report.drawing import Drawn
from conceptlight.report.findings import Findings
from conceptlight.report.pieces import Rows
from conceptlight.report.verdict import verdict

_FIRST_COLUMNS = ("concepts_per_feature", "thr_fuzziness", "aps_fuzziness", "thr_ace", "aps_ace", "nll")


def show(logger: StagedWandbLogger, findings: Findings, drawn: Drawn) -> None:
    statements = [[each.tone, each.lead, each.detail] for each in verdict(findings)]
    logger.log_rows("report/verdict", ["tone", "finding", "detail"], statements)
    logger.log_rows("report/comparison", *_comparison(findings))
    logger.log_rows("report/classes", *_classes(findings))
    logger.log_pictures({f"report/{name}_figure": path for name, path in drawn.figures.items()})
    for key, rows in findings.dashboard_tables(drawn.features).items():
        logger.log_rows(key, *rows)


def _comparison(findings: Findings) -> Rows:
    keys = (key.partition("/") for key in findings.metrics)
    present = sorted({metric for model, _, metric in keys if model in findings.models})
    sizes = (key_at("set_size", alpha) for alpha in alphas_to_show(findings.metrics, findings.method.stored_model))
    columns = list(dict.fromkeys([*filter(present.__contains__, ("accuracy", *sizes, *_FIRST_COLUMNS)), *present]))
    rows = [[model, *(findings.metrics.get(f"{model}/{each}") for each in columns)] for model in findings.models]
    return ["model", *columns], rows


def _classes(findings: Findings) -> Rows:
    results, names = findings.classes, findings.class_names
    errors = results.confusion - np.diag(results.confusion.diagonal())
    columns: dict[str, Sequence[Any]] = {"class": names, "test images": results.counts.tolist()}
    for title, rate in {"recall": results.recall, "coverage": results.coverage}.items():
        for suffix, values in {"": rate.value, " low": rate.low, " high": rate.high}.items():
            columns[title + suffix] = [None if math.isnan(value) else value for value in values.tolist()]
    columns["most taken for"] = [names[row.argmax()] if row.any() else "" for row in errors]
    return list(columns), [list(row) for row in zip(*columns.values(), strict=True)]
