"""A QPM's last stage: its findings, from the answers in `RUN/study/`."""

import logging
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from conceptlight.conformal.calibration import images_needed
from conceptlight.conformal.nonconformity import HIERARCHICAL
from conceptlight.conformal.tuning import ALPHAS
from conceptlight.methods import BLACK_BOXES
from conceptlight.qpm.concepts import ConceptSplit
from conceptlight.qpm.report.findings import QPMFindings
from conceptlight.qpm.report.gallery import TrainingImages
from conceptlight.qpm.study import QPMStudy, Training
from conceptlight.report.analysis import Analysis
from conceptlight.runs.study import HeldOut
from conceptlight.runs.trials import Trial, read_trials
from conceptlight.serving.examples import Examples
from conceptlight.serving.explanation import Explanation
from conceptlight.serving.predictor import Predictor
from conceptlight_pipelines.qpm import trying
from conceptlight_pipelines.qpm.run_images import RunImages
from conceptlight_pipelines.reporting.publishing import shared_findings
from conceptlight_pipelines.reviewing import Reviewer
from conceptlight_pipelines.runner import Context

log = logging.getLogger("conceptlight")

_WARD_SPLITS = (0, 0.25, 0.5, 1, 1.5, 2, 3, 4, 6)
_TEMPERATURES = (0.25, 0.35, 0.5, 0.7, 1, 1.4, 2, 2.8, 4)
_TREES = 2


def qpm_findings(context: Context, analysis: Analysis, images: RunImages) -> QPMFindings:
    run, study = context.run, QPMStudy(context.study.folder)
    features, training, splits = study.held_out("qpm"), study.training(), trying.own_splits(study)
    logits = {name: study.held_out(name) for name in (*BLACK_BOXES, "unnamed") if name in run.state.stages}
    logits |= {name: features.through(split.logits) for name, split in splits.items()}
    trials = [*read_trials(study.others), *read_trials(run.path / "splits")]
    own = {name: trying.analysis_of(analysis, study, split, study.tuning(name)) for name, split in splits.items()}
    shared = shared_findings(
        run,
        Reviewer(run.path, images.model, images.data, images.device),
        analysis,
        logits,
        _with_trials(run.metrics, trials),
        own,
    )
    tuned, sweep = replace(analysis, tuning=own["qpm"].tuning), _ward_sweep(training)
    cooled = ((t, _cooled(logits["qpm"], t)) for t in _TEMPERATURES)
    concepts = images.model.concept_list()
    for trial in trials:
        shared["models"].append(trial.name)
        shared["spread"] |= trial.spread
    return QPMFindings(
        **shared,
        split=splits["monoqpm"],
        concepts=concepts,
        concept_names=[each.name for each in concepts],
        training=TrainingImages(training.labels, training.features, images.open, images.maps, images.gates),
        test_labels=features.labels.numpy(),
        test_features=features.test.numpy(),
        origins=study.truth().origins,
        ward_sweep=tuned.fuzziness((x, features.through(s.logits)) for x, s in sweep.items()),
        temperatures={} if tuned.tuning.n_images else analysis.fuzziness(cooled),
        examples_of_trees=_trees(images, own["monoqpm"], logits["monoqpm"]) if images.model.hierarchy() else (),
    )


def _trees(images: RunImages, analysis: Analysis, logits: HeldOut) -> list[Explanation]:
    """Of the first test images whose hierarchical sets hold about three classes, whether they are right or not."""
    alpha = next((each for each in ALPHAS[1::-1] if images_needed(each) <= len(logits.calibration)), analysis.alpha)
    sizes = analysis.sets(logits, HIERARCHICAL, [alpha])[1][:, 0]
    _, firsts = np.unique(logits.labels.numpy()[order := np.abs(sizes - 3).argsort(kind="stable")], return_index=True)
    examples = Examples(images.model_folder, images.model.class_names, images.model.display_names)
    predictor = Predictor(images.model, images.device, examples)
    samples = (images.data.catalog.of("test")[row] for row in order[np.sort(firsts)][:_TREES])
    return [predictor.explain(each.picture.open(), alpha, score=HIERARCHICAL) for each in samples]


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
