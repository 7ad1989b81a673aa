from dataclasses import replace

import pytest

from conceptlight.qpm.concepts import ConceptSplit
from conceptlight.qpm.report import gallery_figures
from conceptlight.qpm.report.split_figures import outcome
from conceptlight.report import drawing, style
from conceptlight.report.sheet import Sheet
from tests.support.figure_texts import figure_of, legible_texts, summaries
from tests.support.report_data import HOSTILE, qpm_findings


@pytest.fixture(scope="module")
def findings():
    return qpm_findings(hostile=True)


@pytest.fixture(autouse=True)
def _in_the_reports_style():
    with style.styled(["sans-serif"]):
        yield


def texts_of(draw, monkeypatch):
    """Of each sheet that `draw` makes."""
    figures = []
    with monkeypatch.context() as patch:
        patch.setattr(Sheet, "picture", lambda sheet: figures.append(sheet.as_figure()))
        draw()
    return [legible_texts(figure, monkeypatch) for figure in figures]


def test_the_ward_sweep_and_monoqpms_point_are_shares_of_the_qpms_fuzziness(findings):
    _, sweep, point = figure_of(findings, "ward_sweep").axes[1].lines
    metrics = findings.metrics
    assert sweep.get_ydata()[0] == 1
    expected = metrics["monoqpm/concepts_per_feature"], metrics["monoqpm/aps_fuzziness"] / metrics["qpm/aps_fuzziness"]
    assert point.get_xydata()[0] == pytest.approx(expected)


def test_feature_origin_counts_what_is_mixed(findings):
    mixed = sum(len(set(findings.origins[owners])) > 1 for owners in findings.split.assignment.T)
    assert f":\n{mixed} of 6 mix" in figure_of(findings, "feature_origin").axes[0].get_title("left")


def test_the_gallery_shows_a_concepts_own_classes_beside_others(findings):
    for concept, (having, lacking) in zip(findings.concepts, findings.gallery.contrasts, strict=True):
        assert {each.label for each in having} <= set(concept.classes)
        assert len({each.label for each in having}) == min(len(concept.classes), 5)
        assert [findings.split.assignment[each.label, concept.feature] for each in lacking] == [False] * 3
    for label, card in findings.gallery.cards.items():
        owned = [concept for detail in card.details for concept in detail.concepts]
        assert owned == findings.split.concept_assignment[label].nonzero()[0].tolist()
    assert list(findings.gallery.cards) == list(range(12))


def test_a_model_labelled_name_is_marked_in_the_pictures_and_the_dashboard(findings, monkeypatch):
    concepts, workings = texts_of(findings.feature_pictures(findings.class_names)[0], monkeypatch)
    assert any(text.endswith("model-labelled, correlation 0.70") for text in concepts)
    assert [any("BIC" in text for text in texts) for texts in (concepts, workings)] == [False, True]
    label = findings.concepts[0].classes[0]
    (texts,) = texts_of(lambda: gallery_figures.card(findings.gallery.cards[label], findings.concepts), monkeypatch)
    assert "model-labelled" in texts
    tables = findings.dashboard_tables({})
    for cell in (tables["monoqpm/features"][1][0][3], tables["monoqpm/cards"][1][label][1]):
        assert cell.startswith(HOSTILE[0])
        assert "(model-labelled, correlation 0.70)" in cell


def test_a_feature_that_was_left_whole_says_why(findings):
    whole = replace(ConceptSplit.unsplit(findings.split.assignment), left_whole={0: "its codes are constant"})
    assert outcome(whole, 0).endswith("Left whole, because its codes are constant.")
    assert "only one concept" in outcome(whole, 1)


@pytest.mark.slow
def test_a_thousand_classes_stay_within_the_budget(tmp_path, monkeypatch):
    findings, asked = qpm_findings(1000, 50, 5, n_test=6), []
    maps = findings.training.maps
    training = replace(findings.training, maps=lambda rows: asked.extend(rows) or maps(rows))
    drawn = drawing.draw_report(findings := replace(findings, training=training), tmp_path)
    assert len(set(asked)) == len(asked) < 1000
    assert (len(drawn.features), len(findings.gallery.cards)) == (50, 200)
    assert (tmp_path / "report.html").stat().st_size < 15e6
    assert all(legible_texts(figure, monkeypatch) for figure in summaries(findings).values())
    assert all(texts_of(findings.feature_pictures(findings.class_names)[0], monkeypatch))
