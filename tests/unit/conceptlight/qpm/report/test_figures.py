import time
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from conceptlight.qpm.concepts import ConceptSplit
from conceptlight.qpm.report import feature_figures
from conceptlight.qpm.report.feature_examples import Example, choose, outcome
from conceptlight.report import drawing, style
from tests.support.figure_texts import figure_of, legible_texts, summaries
from tests.support.report_data import qpm_findings


@pytest.fixture(scope="module")
def findings():
    return qpm_findings(hostile=True)


@pytest.fixture(autouse=True)
def _in_the_reports_style():
    with style.styled(["sans-serif"]):
        yield


def feature_figure(findings, feature, most, monkeypatch):
    figures = []
    monkeypatch.setattr(feature_figures, "rendered", lambda figure: figures.append(figure) or style.rendered(figure))
    return feature_figures.feature_picture(
        findings.split, findings.training, feature, findings.class_names, most
    ), figures[0]


def test_the_ward_sweep_and_monoqpms_point_are_shares_of_the_qpms_fuzziness(findings):
    _, sweep, point = figure_of(findings, "ward_sweep").axes[1].lines
    metrics = findings.metrics
    assert sweep.get_ydata()[0] == 1
    expected = metrics["monoqpm/concepts_per_feature"], metrics["monoqpm/aps_fuzziness"] / metrics["qpm/aps_fuzziness"]
    assert point.get_xydata()[0] == pytest.approx(expected)


def test_feature_origin_counts_what_is_mixed(findings):
    mixed = sum(len(set(findings.origins[owners])) > 1 for owners in findings.split.assignment.T)
    assert f":\n{mixed} of 6 mix" in figure_of(findings, "feature_origin").axes[0].get_title("left")


def test_the_example_is_the_classs_likeliest_image_of_its_concept(findings):
    feature = int(np.bincount(findings.split.concept_feature).argmax())
    detail, choices = findings.split.details[feature], choose(findings.split, findings.training, feature, 99)
    owns = findings.split.concept_assignment[:, findings.split.concept_feature == feature]
    assert sorted([each.label, each.concept] for each in choices) == np.argwhere(owns).tolist()
    order = [(each.concept, -each.probability) for each in choices]
    assert order == sorted(order)
    for choice in choices:
        chances = detail.probabilities[:, detail.is_concept][:, choice.concept]
        best = chances[findings.training.labels[detail.rows] == choice.label].max()
        assert findings.training.labels[choice.row] == choice.label
        assert chances[detail.rows == choice.row] == pytest.approx(best, abs=1e-3)


def test_a_capped_gallery_keeps_every_concept_and_says_so(findings, monkeypatch):
    feature = int(np.bincount(findings.split.concept_feature).argmax())
    assert [each.concept for each in choose(findings.split, findings.training, feature, 2)] == [0, 1]
    texts = legible_texts(feature_figure(findings, feature, 2, monkeypatch)[1], monkeypatch)
    assert any(text.startswith("Only 2 of its") for text in texts)


def test_the_border_has_the_concepts_colour_and_the_square_surrounds_the_peak():
    tile = np.asarray(feature_figures._tile(Example(Image.new("RGB", (50, 50)), (0.25, 0.75)), style.colours(2)))
    assert [tuple(tile[70, 0]), tuple(tile[70, -1])] == [(0, 114, 178), (230, 159, 0)]
    rows, columns = np.nonzero((tile == (255, 0, 0)).all(axis=2))
    assert np.array([columns.mean(), rows.mean()]) / len(tile) == pytest.approx([0.27, 0.72], abs=0.02)


def test_a_feature_that_was_left_whole_says_why(findings, monkeypatch):
    whole = replace(ConceptSplit.unsplit(findings.split.assignment), left_whole={0: "its codes are constant"})
    unsplit = replace(findings, split=whole)
    texts = legible_texts(feature_figure(unsplit, 0, 8, monkeypatch)[1], monkeypatch)
    assert any(text.endswith("Left whole, because its codes are constant.") for text in texts)
    assert "only one concept" in outcome(whole, 1)


@pytest.mark.slow
def test_a_thousand_classes_stay_within_the_budget(tmp_path, monkeypatch):
    findings, asked = qpm_findings(1000, 50, 5, n_test=6), []
    training = replace(
        findings.training, examples=lambda *given: asked.extend(given[1]) or findings.training.examples(*given)
    )
    counting = replace(findings, training=training)
    start = time.process_time()
    drawn = drawing.draw_report(counting, tmp_path)
    assert time.process_time() - start < 90
    assert (len(drawn.features), len(asked)) == (50, 800)
    assert (tmp_path / "report.html").stat().st_size < 15e6
    for figure in [*summaries(findings).values(), feature_figure(findings, 0, 24, monkeypatch)[1]]:
        assert legible_texts(figure, monkeypatch)
