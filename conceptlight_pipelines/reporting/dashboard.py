"""The tables and pictures that a finished run leaves in W&B. Names of classes are cells, never keys."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from callbacks.wandb_logging import StagedWandbLogger
from conceptlight.errors import some_of
from conceptlight.report.drawing import Drawn
from conceptlight.report.findings import Findings, QPMFindings

_MOST_PICTURES = 100
_MOST_NAMES = 12
_FIRST_COLUMNS = ("accuracy", "concepts_per_feature", "thr_fuzziness", "aps_fuzziness", "thr_ace", "aps_ace", "nll")


def show(logger: StagedWandbLogger, findings: Findings, drawn: Drawn) -> None:
    logger.log_rows("report/comparison", *_comparison(findings))
    logger.log_rows("report/classes", *_classes(findings))
    logger.log_pictures({f"report/{name}_figure": path for name, path in drawn.figures.items()})
    if isinstance(findings, QPMFindings):
        logger.log_rows("monoqpm/features", *_features(findings, drawn))


def _comparison(findings: Findings) -> tuple[list[str], list[list[Any]]]:
    keys = (key.partition("/") for key in findings.metrics)
    present = sorted({metric for model, _, metric in keys if model in findings.models})
    columns = list(dict.fromkeys([*filter(present.__contains__, _FIRST_COLUMNS), *present]))
    rows = [[model, *(findings.metrics.get(f"{model}/{each}") for each in columns)] for model in findings.models]
    return ["model", *columns], rows


def _classes(findings: Findings) -> tuple[list[str], list[list[Any]]]:
    results, names = findings.classes, findings.class_names
    errors = results.confusion - np.diag(results.confusion.diagonal())
    columns: dict[str, Sequence[Any]] = {"class": names, "test images": results.counts.tolist()}
    for title, rate in {"recall": results.recall, "coverage": results.coverage}.items():
        for suffix, values in {"": rate.value, " low": rate.low, " high": rate.high}.items():
            columns[title + suffix] = [None if math.isnan(value) else value for value in values.tolist()]
    columns["most taken for"] = [names[row.argmax()] if row.any() else "" for row in errors]
    return list(columns), [list(row) for row in zip(*columns.values(), strict=True)]


def _features(findings: QPMFindings, drawn: Drawn) -> tuple[list[str], list[list[Any]]]:
    split, rows = findings.split, []
    assignment = split.assignment
    for feature in range(assignment.shape[1]):
        concepts = np.flatnonzero(split.concept_feature == feature).tolist()
        groups = (np.flatnonzero(split.concept_assignment[:, concept]).tolist() for concept in concepts)
        owners = [some_of([findings.class_names[label] for label in group], _MOST_NAMES) for group in groups]
        described = "\n".join(
            f"{findings.concept_names[c]}: {names}" for c, names in zip(concepts, owners, strict=True)
        )
        picture = drawn.features.get(feature) if feature < _MOST_PICTURES else None
        n_classes, note = int(assignment[:, feature].sum()), split.left_whole.get(feature, "")
        rows.append([feature, n_classes, len(concepts), described, note, picture])
    return ["feature", "classes", "concepts", "classes of each concept", "left whole, since", "picture"], rows
