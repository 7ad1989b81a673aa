"""The last stage of every method: gather the findings that all share, draw the report, and show it in W&B."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from conceptlight.io.private_paths import last_name
from conceptlight.metrics import keyed
from conceptlight.report.analysis import Analysis
from conceptlight.report.drawing import draw_report
from conceptlight.report.findings import Findings
from conceptlight.runs.study import HeldOut, Study
from conceptlight.serving.name_tables import CLASSES
from conceptlight_pipelines.reporting import dashboard
from conceptlight_pipelines.reviewing import Reviewer
from conceptlight_pipelines.runner import Context
from conceptlight_pipelines.runs.run_folder import RunFolder
from datamodules.checks import problems


def shared_findings(
    run: RunFolder,
    reviewer: Reviewer,
    analysis: Analysis,
    logits: Mapping[str, HeldOut],
    metrics: Mapping[str, float],
    own: Mapping[str, Analysis] | None = None,
) -> dict[str, Any]:
    """The fields of `Findings`, less `concept_names`. The last of `logits` is the model that the run stores.

    `own` has the analyses of the models that bring scores of their own.
    """
    study, stored, catalog = Study(run.path / "study"), [*logits][-1], reviewer.data.catalog
    pictures = {each.row: each.picture for each in catalog.samples}
    analyses = {model: replace(analysis, tuning=study.tuning(model)) for model in logits} | dict(own or {})
    spreads = (keyed(model, analyses[model].spread(each)) for model, each in logits.items())
    return {
        "title": last_name(run.path.resolve()),
        "class_names": CLASSES.shown(run.model, catalog.class_names),
        "images": {split: len(catalog.of(split)) for split in ("train", "validation", "calibration", "test")},
        "skipped_images": len(catalog.unreadable),
        "leaked_copies": len(problems.crossing(catalog)),
        "leaked_groups": len(problems.in_two_splits(catalog, "subject")),
        "alpha": analysis.alpha,
        "metrics": dict(metrics),
        "models": list(logits),
        "spread": {key: value for spread in spreads for key, value in spread.items()},
        "classes": analyses[stored].classes(logits[stored]),
        "tuning": analyses[stored].tuning,
        "set_sizes": {model: analyses[model].set_sizes(each) for model, each in logits.items()},
        "review": reviewer.review(),
        "open_reviewed": lambda row: pictures[row].open(),
        "training_counts": catalog.counts("train"),
        "config": (run.path / "config.yaml").read_text(encoding="utf-8"),
    }


def publish(findings: Findings, context: Context) -> None:
    drawn = draw_report(findings, context.run.path, context.trainers.shows_progress)
    if context.logger:
        dashboard.show(context.logger, findings, drawn)
