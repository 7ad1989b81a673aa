"""The last stage of both methods: gather the findings from `RUN/study/`, draw them, and show them in W&B."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from conceptlight.io.private_paths import last_name
from conceptlight.qpm import concept_names
from conceptlight.qpm.concepts import ConceptSplit
from conceptlight.report.analysis import Analysis
from conceptlight.report.findings import Findings, QPMFindings
from conceptlight.runs.study import HeldOut, Training
from conceptlight.runs.trials import Trial, read_trials
from conceptlight_pipelines.qpm import trying
from conceptlight_pipelines.qpm.run_images import RunImages
from conceptlight_pipelines.runner import StageRunner
from datamodules.checks import problems

log = logging.getLogger("conceptlight")

_WARD_SPLITS = (0, 0.25, 0.5, 1, 1.5, 2, 3, 4, 6)
_TEMPERATURES = (0.25, 0.35, 0.5, 0.7, 1, 1.4, 2, 2.8, 4)


@dataclass(frozen=True)
class ReportSettings:
    """The figures and report.html.

    Args:
        draw: False leaves them out, also in W&B. The command `report` draws them later.
    """

    draw: bool = True


def shared_findings(
    runner: StageRunner, analysis: Analysis, logits: Mapping[str, HeldOut], metrics: Mapping[str, float]
) -> dict[str, Any]:
    """The fields of `Findings`. The last of `logits` is the model that the run stores."""
    catalog, run = runner.data.catalog, runner.run
    spreads = (trying.keyed(model, analysis.spread(each)) for model, each in logits.items())
    return {
        "title": last_name(run.path.resolve()),
        "class_names": catalog.class_names,
        "images": {split: len(catalog.of(split)) for split in ("train", "validation", "calibration", "test")},
        "skipped_images": len(catalog.unreadable),
        "leaked_copies": len(problems.crossing(catalog)),
        "leaked_groups": len(problems.in_two_splits(catalog, "subject")),
        "alpha": analysis.alpha,
        "metrics": dict(metrics),
        "models": list(logits),
        "spread": {key: value for spread in spreads for key, value in spread.items()},
        "classes": analysis.classes([*logits.values()][-1]),
        "set_sizes": {model: analysis.set_sizes(each) for model, each in logits.items()},
        "config": (run.path / "config.yaml").read_text(encoding="utf-8"),
    }


def qpm_findings(runner: StageRunner, analysis: Analysis, images: RunImages) -> QPMFindings:
    study = runner.study
    features, training, splits = study.held_out("qpm"), study.training(), trying.own_splits(study)
    black_boxes: list[str] = [name for name in ("probe", "dense") if name in runner.run.state.stages]
    logits = {name: study.held_out(name) for name in black_boxes}
    logits |= {name: features.through(split.logits) for name, split in splits.items()}
    trials = [*read_trials(study.others), *read_trials(runner.run.path / "splits")]
    shared = shared_findings(runner, analysis, logits, _with_trials(runner.run.metrics, trials))
    for trial in trials:
        shared["models"].append(trial.name)
        shared["spread"] |= trial.spread
    return QPMFindings(
        **shared,
        split=splits["monoqpm"],
        concept_names=concept_names.shown(splits["monoqpm"], concept_names.read(runner.run.model, splits["monoqpm"])),
        train_labels=training.labels,
        train_features=training.features,
        origins=study.truth().origins,
        ward_sweep=analysis.fuzziness((x, features.through(s.logits)) for x, s in _ward_sweep(training).items()),
        temperatures=analysis.fuzziness((t, _cooled(logits["qpm"], t)) for t in _TEMPERATURES),
        examples=images.examples,
    )


def publish(findings: Findings, runner: StageRunner) -> None:
    from conceptlight.report.drawing import draw_report  # matplotlib is slow to import.
    from conceptlight_pipelines.reporting import dashboard

    drawn = draw_report(findings, runner.run.path, runner.trainers.shows_progress)
    if runner.logger:
        dashboard.show(runner.logger, findings, drawn)


def _with_trials(metrics: Mapping[str, float], trials: list[Trial]) -> dict[str, float]:
    """DINO similarities under different settings would not compare, so one column holds those of one."""
    merged = dict(metrics)
    for trial in trials:
        reference = f"qpm/{trying.SIMILARITY}"
        theirs = trial.metrics.get(reference)
        compares = theirs is None or abs(merged.get(reference, theirs) - theirs) < 1e-4
        if not compares:
            log.info("  %s's DINO similarity has other settings, and stands only in its own file.", trial.name)
        merged = {k: v for k, v in trial.metrics.items() if compares or not k.endswith(trying.SIMILARITY)} | merged
    return merged


def _ward_sweep(training: Training) -> dict[float, ConceptSplit]:
    """By concepts a feature. With few classes, the later steps have nothing left to cut and fall together."""
    splits = (trying.ward_split(training, splits) for splits in _WARD_SPLITS)
    return {len(each.concept_feature) / len(each.inactive_value): each for each in splits}


def _cooled(logits: HeldOut, temperature: float) -> HeldOut:
    return logits.through(lambda each: each / temperature)
