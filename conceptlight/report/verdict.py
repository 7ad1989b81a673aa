"""What the figures come to, in plain words. It says what went badly as readily as what went well."""

import math
from collections.abc import Iterator
from fractions import Fraction

import numpy as np
from scipy.stats import betabinom, binom, binomtest

from conceptlight.methods import BLACK_BOX_WORDS, best_black_box, model_title
from conceptlight.metrics import alphas_to_show, key_at
from conceptlight.report import advice
from conceptlight.report.findings import Findings
from conceptlight.report.pieces import Statement
from conceptlight.report.words import counted
from conceptlight.runs.run_state import GUIDED_BY_TEST, GUIDED_WARNING

SCORES = ("aps", "thr")
_CHANCE = 0.01  # How often a sound run may be doubted, by each check.
_FEW_IMAGES, _FEW_IMAGES_A_CLASS = 200, 10
SMALL_CHANGE = 0.01
LARGE_LOSS = 0.05
_MUCH_LARGER = 1.25


def verdict(findings: Findings) -> list[Statement]:
    return [statement for answers in by_question(findings).values() for statement in answers]


def by_question(findings: Findings) -> dict[str, list[Statement]]:
    """The last are the details, of which the page folds away all but the cautions."""
    return {
        "Is it good?": [*_accuracy(findings), *_guidance(findings), *_sets(findings)],
        "Where does it fail?": [*advice.failures(findings), *_class_coverage(findings)],
        "What should I do next?": [*advice.next_steps(findings)],
        "Details": [*findings.statements(), *_coverage(findings), *_temperature(findings), *_data(findings)],
    }


def _guidance(findings: Findings) -> Iterator[Statement]:
    if GUIDED_BY_TEST in findings.metrics:
        detail = "The coverage guarantee is untouched. For figures that you can report, run test on new images."
        yield Statement("caution", GUIDED_WARNING, detail)


def _accuracy(findings: Findings) -> Iterator[Statement]:
    model, counts = findings.method.stored_model, findings.classes.counts
    if (accuracy := findings.metrics.get(f"{model}/accuracy")) is None or not (total := int(counts.sum())):
        return
    low, high = binomtest(round(accuracy * total), total).proportion_ci(method="wilson")
    lead = f"{model_title(model)} classifies {accuracy:.1%} of {counted(total, 'test image')} correctly."
    detail, is_poor = f"The 95% interval is {low:.1%} to {high:.1%}.", False
    if low <= (guess := counts.max() / total):
        detail += f" That is not clearly better than always answering the commonest class, which gives {guess:.1%}."
        is_poor = True
    balanced = findings.metrics.get(f"{model}/balanced_accuracy", accuracy)
    if accuracy - balanced > LARGE_LOSS:
        detail += f" Rare classes do worse: the mean over classes is {balanced:.1%}."
        is_poor = True
    if rival := best_black_box(findings.metrics):
        other = findings.metrics[f"{rival}/accuracy"]
        detail += f" The best black box, {BLACK_BOX_WORDS[rival]}, gets {other:.1%}."
        if other - accuracy > LARGE_LOSS:
            detail += f" Being readable costs {100 * (other - accuracy):.1f} points here."
            is_poor = True
    yield Statement("caution" if is_poor else "note", lead, detail)


def _sets(findings: Findings) -> Iterator[Statement]:
    metrics, model = findings.metrics, findings.method.stored_model
    if not (alphas := alphas_to_show(metrics, model)):
        return
    (first, size), *others = ((alpha, metrics[key_at(f"{model}/set_size", alpha)]) for alpha in alphas)
    lead = f"For {1 - first:.0%} coverage, its {findings.score} sets hold {size:.2f} classes on average."
    sentences, is_poor = [], False
    rivals = {name: metrics[key] for name in BLACK_BOX_WORDS if (key := key_at(f"{name}/set_size", first)) in metrics}
    if rivals:
        best = min(rivals, key=rivals.__getitem__)
        sentences.append(f"The smallest of a black box, {BLACK_BOX_WORDS[best]}, hold {rivals[best]:.2f}.")
        is_poor = size > _MUCH_LARGER * rivals[best]
    sentences += [f"For {1 - alpha:.0%}, it needs {own:.2f}." for alpha, own in others]
    yield Statement("caution" if is_poor else "note", lead, " ".join(sentences))


def _temperature(findings: Findings) -> Iterator[Statement]:
    if (tuning := findings.tuning).n_images:
        detail = f"It was fitted on {counted(tuning.n_images, 'image')} that neither calibrate nor test."
        yield Statement("note", f"The sets have a temperature of {tuning.temperature_of(tuning.score):.2f}.", detail)


def _coverage(findings: Findings) -> Iterator[Statement]:
    model, target = findings.method.stored_model, f"{100 * (1 - findings.alpha):g}%"
    found = {
        score: findings.metrics[key] for score in SCORES if (key := f"{model}/{score}_coverage") in findings.metrics
    }
    n_test, n_calibration = int(findings.classes.counts.sum()), findings.images.get("calibration", 0)
    if not (found and n_test and n_calibration):
        return
    rank = math.ceil((n_calibration + 1) * (1 - Fraction(str(findings.alpha))))
    if rank > n_calibration:
        detail = f"Coverage of {target} cannot be promised from {counted(n_calibration, 'calibration image')}."
        yield Statement("caution", "Every prediction set holds all classes.", f"{detail} Add images or raise alpha.")
        return
    # The number of covered test images, over all draws of exchangeable calibration and test images.
    low, high = np.array(betabinom(n_test, rank, n_calibration + 1 - rank).interval(1 - _CHANCE / len(found))) / n_test
    sentences = []
    for score, coverage in found.items():
        size = findings.metrics.get(f"{model}/{score}_set_size")
        sized = "" if size is None else f" and have {size:.2f} classes on average"
        sentences.append(f"{score.upper()} sets hold the true class for {coverage:.1%} of test images{sized}.")
    sentences.append(f"With these numbers of images, chance gives {low:.1%} to {high:.1%}.")
    detail = " ".join(sentences)
    if min(found.values()) < low - 0.5 / n_test:
        advice = " The calibration and test images may differ in kind: do not rely on the guarantee."
        yield Statement("caution", f"Coverage is under the {target} target by more than chance.", detail + advice)
    elif max(found.values()) > high + 0.5 / n_test:
        advice = " Scores may be tied, or the calibration images harder than the test images."
        yield Statement("caution", f"Coverage is over the {target} target by more than chance.", detail + advice)
    elif (classes := findings.classes).coverage.high[worst := _worst_class(findings)] < 1 - findings.alpha:
        lead = f"Coverage is in line with the {target} target on average, but not for every class."
        detail += (
            f" The {findings.score} sets cover “{findings.class_names[worst]}” in {classes.coverage.value[worst]:.0%} "
            f"of {counted(int(classes.counts[worst]), 'image')}.{_remedy(findings)}"
        )
        yield Statement("note", lead, detail)
    else:
        yield Statement("good", f"Coverage is in line with the {target} target.", detail)


def _worst_class(findings: Findings) -> int:
    """The one whose coverage is most surely low."""
    return int(np.nanargmin(findings.classes.coverage.high))


def _remedy(findings: Findings) -> str:
    prefix, metrics = f"{findings.method.stored_model}/{findings.tuning.score}", findings.metrics
    if max(findings.tuning.clusters or [0]) < 1 or f"{prefix}_by_cluster_set_size" not in metrics:
        return " With enough calibration images of each class, predict --class_conditional covers each."
    worst, size = (
        [metrics[f"{prefix}{by}_{key}"] for by in ("_by_cluster", "")] for key in ("worst_class_coverage", "set_size")
    )
    if worst[0] <= worst[1]:
        return " Clustered thresholds do not help the worst class here. More training images of it may."
    return (
        " With predict --clustered, the worst class has {:.0%} instead of {:.0%}, "
        "and sets hold {:.2f} classes instead of {:.2f}.".format(*worst, *size)
    )


def _class_coverage(findings: Findings) -> Iterator[Statement]:
    counts, coverage = findings.classes.counts, findings.classes.coverage.value
    tested = np.flatnonzero(counts)
    chance = binom.cdf(np.round(coverage[tested] * counts[tested]), counts[tested], 1 - findings.alpha)
    if (short := tested[chance * len(tested) < _CHANCE]).size:
        worst = short[coverage[short].argmin()]
        detail = (
            f"The worst is “{findings.class_names[worst]}”, at {coverage[worst]:.0%} of "
            f"{counted(int(counts[worst]), 'image')}. The guarantee is for all images together, not for each class."
        )
        yield Statement(
            "caution", f"The {findings.score} sets miss {counted(len(short), 'class')} clearly too often.", detail
        )


def _data(findings: Findings) -> Iterator[Statement]:
    counts = findings.classes.counts
    total, typical, untested = int(counts.sum()), float(np.median(counts)), np.count_nonzero(counts == 0)
    absent = f" Classes without any: {untested:,}." * bool(untested)
    if total < _FEW_IMAGES:
        detail = f"With {total}, every figure here is rough, and small differences between models mean nothing."
        yield Statement("caution", "There are few test images.", detail + absent)
    elif typical < _FEW_IMAGES_A_CLASS or untested:
        detail = f"A typical class has {typical:g}. Read a class's recall and coverage with their intervals."
        yield Statement("caution", "Some classes have few test images.", detail + absent)
    if n_copies := int(findings.metrics.get("data/left_out_copies", 0)):
        detail = "They repeat other images, and no figure here counts them. The run folder's copies.csv has the list."
        yield Statement("note", f"The run left out {counted(n_copies, 'copied image')}.", detail)
    if findings.leaked_copies:
        lead = f"The split divides {counted(findings.leaked_copies, 'pair')} of copies."
        detail = "It was kept as given, so accuracy and coverage may look too good. The run's copies.csv has the list."
        yield Statement("caution" if findings.leaked_copies > SMALL_CHANGE * total else "note", lead, detail)
    if findings.leaked_groups:
        lead = f"The split divides the images of {counted(findings.leaked_groups, 'group')}, such as patients."
        yield Statement("caution", lead, "Accuracy and coverage may look too good. A new run keeps each together.")
    if findings.skipped_images:
        lead = f"The run skipped {counted(findings.skipped_images, 'unreadable image')}."
        yield Statement(
            "caution", lead, "No figure here counts them. The run folder's skipped-images.txt has the list."
        )
