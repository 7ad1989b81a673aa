"""What splitting came to, in plain words."""

import math
from collections.abc import Iterator

import numpy as np

from conceptlight.methods import BLACK_BOXES, model_title
from conceptlight.qpm.concepts import ConceptSplit
from conceptlight.report.findings import ByScore, Findings
from conceptlight.report.pieces import Statement, Tone
from conceptlight.report.verdict import SCORES, SMALL_CHANGE
from conceptlight.report.words import counted


def splitting(findings: Findings, split: ConceptSplit) -> Iterator[Statement]:
    metrics = findings.metrics
    n_features, n_split = len(split.inactive_value), np.count_nonzero(np.bincount(split.concept_feature) > 1)
    unexamined = f" {len(split.left_whole)} could not be examined." * bool(split.left_whole)
    if not n_split:
        detail = f"Each of the {counted(n_features, 'feature')} is one concept, so MonoQPM is the QPM.{unexamined}"
        yield Statement("note", "No feature was split.", detail)
        return
    if not split.reach:
        why = (
            "Images that the model had not trained on did not show that splitting makes the sets clearly smaller."
            if findings.tuning.n_images
            else "To find out whether splitting makes the sets smaller, give the run a data.validation_share."
        )
        detail = (
            f"{n_split} of {counted(n_features, 'feature')} split, which makes {len(split.concept_feature)} concepts."
        )
        yield Statement(
            "note", "The concepts explain, and leave the logits as they are.", f"{detail}{unexamined} {why}"
        )
        return
    changes, sentences = set(), [f"The split reaches the logits by {split.reach:.0%}."] * (split.reach < 1)
    for score in SCORES:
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
    return one, other, max(SMALL_CHANGE * one, 1e-3, *(findings.spread.get(key, 0) for key in keys))


def rivals(findings: Findings, temperatures: ByScore) -> Iterator[Statement]:
    """Other splitters and the temperature control, where they beat MonoQPM."""
    sentences = []
    for score in SCORES:
        others = [model for model in findings.models if model not in (*BLACK_BOXES, "unnamed", "qpm", "monoqpm")]
        pairs = {model_title(model): _fuzziness(findings, score, "monoqpm", model) for model in others}
        own = _fuzziness(findings, score, "monoqpm", "qpm")
        if own and score in temperatures:
            curve = temperatures[score]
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
