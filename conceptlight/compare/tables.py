"""What a comparison's tables say, in words and rounded numbers, before they take a format."""

import re
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from conceptlight.compare.comparison import Comparison, Estimate, Group, Score, in_words
from conceptlight.compare.grids import AGAINST_QPM, SPLIT_MODELS, Grid, grids_of
from conceptlight.errors import some_of
from conceptlight.methods import model_title

_HEADINGS = {
    "accuracy": "Accuracy",
    "balanced_accuracy": "Balanced",
    "concept_accuracy": "Concept agreement",
    "concepts_per_feature": "Concepts/feat.",
    "nll": "NLL",
    "gt_concept_similarity": "GT similarity",
    "dino_concept_similarity": "DINO similarity",
    **{
        f"{score}_{metric}": f"{score.upper()} {name}"
        for score in ("thr", "aps")
        for metric, name in {"fuzziness": "fuzziness", "ace": "ACE", "coverage": "coverage", "set_size": "size"}.items()
    },
}
_SHARE = re.compile(r"(.*_)?(accuracy|coverage|ace)(_\d+)?")
_COUNT = re.compile(r".*(concepts_per_feature|set_size|features)(_\d+)?")
_LEGEND = (
    "Mean ± sample standard deviation over n seeds. Changes are paired by seed: "
    "in percentage points (pt) for shares, and otherwise in percent of the baseline's mean."
)


@dataclass(frozen=True)
class Table:
    """The first `n_names` columns say what a row is about, and the others hold numbers."""

    title: str
    subtitle: str
    header: list[str]
    rows: list[list[str]]
    n_names: int


@dataclass(frozen=True)
class Document:
    tables: list[Table]
    footnotes: list[str]


def document(comparison: Comparison, metrics: Sequence[str]) -> Document:
    tables = [_of_group(group, metrics) for group in comparison.groups]
    return Document(tables + [_of_grid(grid) for grid in grids_of(comparison.groups)], [_LEGEND, *comparison.notes])


def _of_group(group: Group, metrics: Sequence[str]) -> Table:
    present = [metric for metric in metrics if any(metric in row.scores for row in group.rows)]
    rows = []
    for row in group.rows:
        scores = {metric: row.scores.get(metric) for metric in present}
        rows.append([row.title, str(row.n), *(_value(metric, score, row.n) for metric, score in scores.items())])
        if any(changes := [_change(metric, score) for metric, score in scores.items()]):
            rows.append([f"  vs {model_title(group.baseline)}", "", *changes])
    dataset = str(group.settings.get("data.class_path", "Runs")).rpartition(".")[2].removesuffix("DataModule")
    label = in_words(group.label)
    seeds = [
        f"{seed}" if seed == of_data else f"{seed} (data {of_data})" for seed, of_data in (r.seeds for r in group.runs)
    ]
    return Table(
        title=f"{dataset}: {label}" if label else dataset,
        subtitle=f"Seed{'s' * (len(seeds) > 1)} {', '.join(seeds)}: {some_of([run.name for run in group.runs])}",
        header=["Model", "n", *(_HEADINGS.get(metric, metric) for metric in present)],
        rows=rows,
        n_names=2,
    )


def _of_grid(grid: Grid) -> Table:
    """The paper's table 3."""

    def summary(model: str, metric: str) -> str:
        percents = grid.percent_of_qpm(model, metric).values()
        better = sum(percent < 100 for percent in percents)
        return f"{statistics.fmean(percents):.1f}% ({better}/{len(percents)})" if percents else ""

    return Table(
        title="Over the K by m grid" + f": {grid.title}" * bool(grid.title),
        subtitle="Mean percent of QPM's value, and in how many cells it is lower than QPM's.",
        header=["Model", *AGAINST_QPM.values()],
        rows=[[model_title(model), *(summary(model, metric) for metric in AGAINST_QPM)] for model in SPLIT_MODELS],
        n_names=1,
    )


def _value(metric: str, score: Score | None, n: int) -> str:
    if score is None:
        return ""
    fewer = f" (n={score.value.n})" * (score.value.n < n)
    if _SHARE.fullmatch(metric):
        return _rounded(score.value, 100, _decimals_of_share(metric)) + "%" + fewer
    return _rounded(score.value, 1, 2 if _COUNT.fullmatch(metric) else 3) + fewer


def _change(metric: str, score: Score | None) -> str:
    # QPM has one concept a feature by definition.
    if score is None or score.difference is None or metric.endswith("concepts_per_feature"):
        return ""
    if _SHARE.fullmatch(metric):
        return _rounded(score.difference, 100, _decimals_of_share(metric), sign="+") + " pt"
    return _rounded(score.difference, 100 / abs(score.baseline), 1, sign="+") + "%" if score.baseline else ""


def _decimals_of_share(metric: str) -> int:
    return 2 if metric.endswith("ace") else 1  # On the paper's data, ACE is under 1%.


def _rounded(estimate: Estimate, scale: float, decimals: int, sign: str = "") -> str:
    spread = "" if estimate.std is None else f" ± {scale * estimate.std:.{decimals}f}"
    return f"{scale * estimate.mean:{sign}z.{decimals}f}{spread}"
