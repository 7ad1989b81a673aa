from dataclasses import replace

import numpy as np
import pytest

from conceptlight.report.findings import ClassResults, Curve
from conceptlight.report.tables import metric_tables
from conceptlight.report.verdict import by_question, verdict
from tests.support.report_data import dotcbm_findings, qpm_findings, rate


@pytest.fixture(scope="module")
def sound():
    """A run in which splitting halved the fuzziness, and nothing is amiss."""
    metrics = {f"{model}/accuracy": 0.9 for model in ("dense", "qpm", "monoqpm")}
    for score in ("thr", "aps"):
        metrics |= {f"qpm/{score}_fuzziness": 2, f"monoqpm/{score}_fuzziness": 1, f"monoqpm/{score}_coverage": 0.9}
    return replace(qpm_findings(), metrics=metrics, spread={"qpm/aps_fuzziness": 0.2}, temperatures={})


def changed(findings, **metrics):
    return replace(findings, metrics=findings.metrics | {key.replace("__", "/"): v for key, v in metrics.items()})


def said(findings, tone):
    return " ".join(f"{each.lead} {each.detail}" for each in verdict(findings) if each.tone == tone)


def test_a_sound_run_gets_no_caution(sound):
    assert said(sound, "caution") == ""
    assert "APS fuzziness fell from 2.000 to 1.000 (-50%)" in said(sound, "good")
    assert "Coverage is in line with the 90% target" in said(sound, "good")


@pytest.mark.parametrize(
    ("metrics", "tone", "words"),
    [
        ({"monoqpm__aps_fuzziness": 3, "monoqpm__thr_fuzziness": 2}, "caution", "Splitting did not help"),
        ({"monoqpm__aps_fuzziness": 3}, "caution", "helped by one score and hurt by the other"),
        ({"monoqpm__aps_fuzziness": 1.85, "monoqpm__thr_fuzziness": 2}, "note", "did not clearly help"),
        ({"monoqpm__aps_fuzziness": 1.85}, "good", "by one of the two scores"),
        ({"ward1__thr_fuzziness": 0.5}, "note", "Ward1 has a fuzziness of 0.500"),
        ({"monoqpm__aps_coverage": 0.7}, "caution", "under the 90% target by more than chance"),
        ({"monoqpm__aps_coverage": 0.84}, "good", "in line with"),
        ({"monoqpm__thr_coverage": 1}, "caution", "over the 90% target by more than chance"),
        ({"monoqpm__accuracy": 0.1}, "caution", "not clearly better than always answering the commonest class"),
        ({"dense__accuracy": 0.98}, "caution", "costs 8.0 points"),
        ({"dense__accuracy": 0.98, "probe__accuracy": 0.92}, "caution", "the dense model, gets 98.0%"),
        ({"probe__accuracy": 0.92}, "note", "a linear probe on the encoder, gets 92.0%"),
        ({"monoqpm__balanced_accuracy": 0.6}, "caution", "Rare classes do worse"),
    ],
)
def test_the_verdict_follows_the_metrics(sound, metrics, tone, words):
    assert words in said(changed(sound, **metrics), tone)


def test_a_temperature_that_beats_splitting_is_named(sound):
    curve = Curve(np.array([0.5, 1, 2]), np.array([0.6, 2, 3]))
    assert "QPM at temperature 0.5" in said(replace(sound, temperatures={"aps": curve}), "note")


def test_thin_data_is_told(sound):
    confusion = np.diag([0, *[3] * 11])
    own = rate(confusion.diagonal(), confusion.diagonal())
    thin = replace(sound, classes=ClassResults(confusion, own, own), images={"calibration": 8}, skipped_images=3)
    for words in ("few test images", "without any: 1", "skipped 3 unreadable images", "set holds all classes"):
        assert words in said(thin, "caution")


def test_a_class_that_the_sets_miss_is_named(sound):
    coverage = rate(np.array([18, 18, 6, *[18] * 9]), sound.classes.counts)
    missed = replace(sound, classes=replace(sound.classes, coverage=coverage))
    assert f"“{sound.class_names[2]}”, at 30% of 20 images" in said(missed, "caution")


def test_coverage_is_not_called_good_while_a_class_is_clearly_under_the_target(sound):
    coverage = rate(np.array([18, 18, 14, *[18] * 9]), sound.classes.counts)
    uneven = replace(sound, classes=replace(sound.classes, coverage=coverage))
    assert "Coverage" not in said(uneven, "good")
    assert f"“{sound.class_names[2]}” in 70% of 20 images" in said(uneven, "note")


@pytest.mark.parametrize(("accuracy", "lead"), [(0.8, "90% coverage"), (0.94, "95% coverage"), (0.99, "98% coverage")])
def test_it_leads_with_the_alpha_at_which_sets_begin_to_matter(sound, accuracy, lead):
    sizes = {f"monoqpm__set_size_{percent}": 1.5 for percent in (90, 95, 98)}
    assert lead in said(changed(sound, monoqpm__accuracy=accuracy, **sizes), "note")


def test_dotcbm_is_held_to_its_baselines():
    findings = dotcbm_findings()
    assert "find their parts" in said(findings, "good")
    assert "Nothing checks that the concepts are seen" in said(findings, "note")
    cautions = said(changed(findings, dotcbm__pointing=0.3, dotcbm__concept_accuracy=0.6), "caution")
    assert "agree with the class's row of the table 60.0%" in cautions
    assert "often miss their parts" in cautions


@pytest.mark.parametrize(
    ("key", "reciting", "seeing"), [("transplant_follows", 0.15, 0.45), ("within_class_auc", 0.55, 0.78)]
)
def test_concepts_that_only_recite_are_called_so(key, reciting, seeing):
    findings = dotcbm_findings()
    assert "recite the class's row" in said(changed(findings, **{f"dotcbm__{key}": reciting}), "caution")
    assert "follow the image" in said(changed(findings, **{f"dotcbm__{key}": seeing}), "good")


@pytest.mark.parametrize("make", [qpm_findings, dotcbm_findings])
def test_every_metric_is_in_exactly_one_cell(make):
    findings = changed(make(), mine__novel=0.5)
    cells = [cell for table in metric_tables(findings) for _, row in table.rows for cell in row]
    assert sum(bool(cell.text) for cell in cells) == len(findings.metrics)
    assert metric_tables(replace(findings, metrics={})) == []


def test_the_best_readable_model_is_marked_beside_its_spread(sound):
    table = metric_tables(changed(sound, dense__aps_fuzziness=0.1))[0]
    assert {model: row[-1] for model, row in table.rows} == {
        "Dense": ("0.100", "", False),
        "QPM": ("2.000", "0.200", False),
        "MonoQPM": ("1.000", "", True),
    }


def test_it_names_the_failing_class_and_the_pair_that_makes_many_mistakes(sound):
    confusion = 20 * np.eye(12, dtype=int)
    confusion[3], confusion[5, 6], confusion[7, 8] = np.bincount([9] * 12 + [1] * 8, minlength=12), 4, 1
    counts = confusion.sum(axis=1)
    failing = replace(sound, classes=ClassResults(confusion, rate(confusion.diagonal(), counts), rate(counts, counts)))
    names, (good, (classes, pair), steps, _) = sound.class_names, by_question(failing).values()
    assert (classes.tone, classes.lead) == ("caution", "1 class is wrong more often than right.")
    assert f"“{names[3]}”, 0 of 20 right; “{names[5]}”, 20 of 24 right." in classes.detail
    assert (names[9] in pair.lead, "12 of its 25 mistakes, which is 48%" in pair.detail) == (True, True)
    assert (pair.link[0], names[3] in steps[1].lead) == ("compare-3-9", True)
    assert not any(word in each.lead + each.detail for each in good for word in ("fuzziness", "temperature"))
