"""What the figures come to, in plain words. It says what went badly as readily as what went well."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction
from typing import Literal

import numpy as np
from scipy.stats import betabinom, binom, binomtest

from conceptlight.report.findings import DOTCBMFindings, Findings, QPMFindings
from conceptlight.report.names import counted, model_title

Tone = Literal["good", "note", "caution"]

_SCORES = ("aps", "thr")
_CHANCE = 0.01  # How often a sound run may be doubted, by each check.
_FEW_IMAGES, _FEW_IMAGES_A_CLASS = 200, 10
_SMALL_CHANGE = 0.01
_LARGE_LOSS = 0.05


@dataclass(frozen=True)
class Statement:
    tone: Tone
    lead: str
    detail: str


def stored_model(findings: Findings) -> str:
    return "dotcbm" if isinstance(findings, DOTCBMFindings) else "monoqpm"


def verdict(findings: Findings) -> list[Statement]:
    statements = list(_accuracy(findings))
    if isinstance(findings, QPMFindings):
        statements += [*_splitting(findings), *_rivals(findings)]
    if isinstance(findings, DOTCBMFindings):
        statements += _concepts(findings)
    return [*statements, *_coverage(findings), *_class_coverage(findings), *_data(findings)]


def _accuracy(findings: Findings) -> Iterator[Statement]:
    model, counts = stored_model(findings), findings.classes.counts
    if (accuracy := findings.metrics.get(f"{model}/accuracy")) is None or not (total := int(counts.sum())):
        return
    low, high = binomtest(round(accuracy * total), total).proportion_ci(method="wilson")
    lead = f"{model_title(model)} classifies {accuracy:.1%} of {counted(total, 'test image')} correctly."
    detail, is_poor = f"The 95% interval is {low:.1%} to {high:.1%}.", False
    if low <= (guess := counts.max() / total):
        detail += f" That is not clearly better than always answering the commonest class, which gives {guess:.1%}."
        is_poor = True
    balanced = findings.metrics.get(f"{model}/balanced_accuracy", accuracy)
    if accuracy - balanced > _LARGE_LOSS:
        detail += f" Rare classes do worse: the mean over classes is {balanced:.1%}."
        is_poor = True
    rival, described = ("probe", "A linear probe") if "probe" in findings.models else ("dense", "The dense model")
    if (other := findings.metrics.get(f"{rival}/accuracy")) is not None:
        detail += f" {described}, which cannot be read, gets {other:.1%}."
        if other - accuracy > _LARGE_LOSS:
            detail += f" Being readable costs {100 * (other - accuracy):.1f} points here."
            is_poor = True
    yield Statement("caution" if is_poor else "note", lead, detail)


def _splitting(findings: QPMFindings) -> Iterator[Statement]:
    split, metrics = findings.split, findings.metrics
    n_features, n_split = len(split.inactive_value), np.count_nonzero(np.bincount(split.concept_feature) > 1)
    unexamined = f" {len(split.left_whole)} could not be examined." * bool(split.left_whole)
    if not n_split:
        detail = f"Each of the {counted(n_features, 'feature')} is one concept, so MonoQPM is the QPM.{unexamined}"
        yield Statement("note", "No feature was split.", detail)
        return
    changes, sentences = set(), []
    for score in _SCORES:
        if (pair := _fuzziness(findings, score, "qpm", "monoqpm")) is None:
            continue
        before, after, doubt = pair
        changes.add(change := int(np.sign(after - before)) * (abs(after - before) > doubt))
        verb = {-1: "fell", 0: "went", 1: "rose"}[change]
        share = f" ({after / before - 1:+.0%})" if before and change else ""
        unclear = ", which is too little to tell from chance" * (not change)
        sentences.append(f"{score.upper()} fuzziness {verb} from {before:.3f} to {after:.3f}{share}{unclear}.")
    sentences.append(
        f"{n_split} of {counted(n_features, 'feature')} split, which makes {len(split.concept_feature)} concepts and "
        f"changes no top prediction.{unexamined}"
    )
    mixed, still = (metrics.get(f"{model}/mixed_origin_features") for model in ("qpm", "monoqpm"))
    if mixed and still is not None:
        sentences.append(f"Features that mix classes of different origins: {mixed:.0f} before, {still:.0f} after.")
    tone: Tone = "caution" if 1 in changes else "good" if -1 in changes else "note"
    if {-1, 1} <= changes:
        lead = "Splitting helped by one score and hurt by the other."
    elif 1 in changes:
        lead = "Splitting did not help: it made the prediction sets larger."
    elif -1 in changes:
        lead = "Splitting made the prediction sets smaller" + (" by one of the two scores." if 0 in changes else ".")
    else:
        lead = "Splitting did not clearly help the prediction sets." if changes else "Features were split."
    yield Statement(tone, lead, " ".join(sentences))


def _fuzziness(findings: Findings, score: str, first: str, second: str) -> tuple[float, float, float] | None:
    """Each model's, and the least difference worth a word: the larger spread, and at least 1%."""
    keys = [f"{model}/{score}_fuzziness" for model in (first, second)]
    if not all(math.isfinite(findings.metrics.get(key, math.nan)) for key in keys):
        return None
    one, other = (findings.metrics[key] for key in keys)
    return one, other, max(_SMALL_CHANGE * one, 1e-3, *(findings.spread.get(key, 0) for key in keys))


def _rivals(findings: QPMFindings) -> Iterator[Statement]:
    """Other splitters and the temperature control, where they beat MonoQPM."""
    sentences = []
    for score in _SCORES:
        others = [model for model in findings.models if model not in ("probe", "dense", "qpm", "monoqpm")]
        pairs = {model_title(model): _fuzziness(findings, score, "monoqpm", model) for model in others}
        own = _fuzziness(findings, score, "monoqpm", "qpm")
        if own and score in findings.temperatures:
            curve = findings.temperatures[score]
            best = int(curve.y.argmin())
            if own[1] - curve.y[best] > own[2]:  # Otherwise it is the QPM itself, which has been compared.
                pairs[f"QPM at temperature {curve.x[best]:.2g}, picked on these images,"] = (
                    own[0],
                    curve.y[best],
                    own[2],
                )
        if better := [(pair[1], name, pair[0]) for name, pair in pairs.items() if pair and pair[0] - pair[1] > pair[2]]:
            theirs, name, ours = min(better)
            sentences.append(
                f"By {score.upper()}, {name} has a fuzziness of {theirs:.3f} against MonoQPM's {ours:.3f}."
            )
    if sentences:
        yield Statement("note", "Another way gives smaller sets than MonoQPM.", " ".join(sentences))


def _concepts(findings: DOTCBMFindings) -> Iterator[Statement]:
    def own(key: str) -> float | None:
        return findings.metrics.get(f"dotcbm/{key}")

    right, majority = own("concept_accuracy"), own("majority_concept_accuracy")
    if right is not None and majority is not None:
        detail = f"They agree with the table {right:.1%} of the time; always the majority value gives {majority:.1%}."
        if (corrected := own("corrected_10_accuracy")) is not None:
            detail += f" With the most uncertain tenth corrected, class accuracy is {corrected:.1%}."
        if right - majority > _SMALL_CHANGE:
            yield Statement("good", "It recognises the concepts better than guessing.", detail)
        else:
            yield Statement("caution", "It recognises the concepts no better than guessing.", detail)
    pointing, baseline = own("pointing"), own("prior_pointing")
    if pointing is None or baseline is None:
        yield Statement("note", "The heatmaps are unchecked.", "No test image has a concept's part marked.")
        return
    detail = (
        f"The peak is on the right part {pointing:.0%} of the time. A map that ignores the concept gets {baseline:.0%}."
    )
    if pointing - baseline > _LARGE_LOSS:
        yield Statement(
            "good" if pointing >= 0.5 else "note", "The heatmaps find parts better than the baseline.", detail
        )
    else:
        yield Statement("caution", "The heatmaps do not clearly beat the baseline.", detail)


def _coverage(findings: Findings) -> Iterator[Statement]:
    model, target = stored_model(findings), f"{100 * (1 - findings.alpha):g}%"
    found = {
        score: findings.metrics[key] for score in _SCORES if (key := f"{model}/{score}_coverage") in findings.metrics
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
    else:
        yield Statement("good", f"Coverage is in line with the {target} target.", detail)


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
        yield Statement("caution", f"The APS sets miss {counted(len(short), 'class')} clearly too often.", detail)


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
        yield Statement("caution" if findings.leaked_copies > _SMALL_CHANGE * total else "note", lead, detail)
    if findings.leaked_groups:
        lead = f"The split divides the images of {counted(findings.leaked_groups, 'group')}, such as patients."
        yield Statement("caution", lead, "Accuracy and coverage may look too good. A new run keeps each together.")
    if findings.skipped_images:
        lead = f"The run skipped {counted(findings.skipped_images, 'unreadable image')}."
        yield Statement(
            "caution", lead, "No figure here counts them. The run folder's skipped-images.txt has the list."
        )
