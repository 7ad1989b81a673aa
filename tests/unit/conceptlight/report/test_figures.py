import io
import itertools
import time
from dataclasses import replace

import numpy as np
import pytest
from matplotlib.text import Text
from PIL import Image

from conceptlight.io.files import write_text
from conceptlight.qpm.concepts import ConceptSplit
from conceptlight.qpm.report import feature_figures
from conceptlight.qpm.report.feature_examples import Example, choose, outcome
from conceptlight.report import class_figures, drawing, style
from conceptlight.report.confusions import hardest_pair, most_confused
from conceptlight.report.findings import ClassResults
from conceptlight.report.lettering import fitted, fonts_for
from conceptlight.runs import run_files
from tests.support.report_data import HOSTILE, dotcbm_findings, qpm_findings, rate


@pytest.fixture(scope="module")
def findings():
    return qpm_findings(hostile=True)


@pytest.fixture(autouse=True)
def _in_the_reports_style():
    with style.styled(["sans-serif"]):
        yield


def drawn_texts(figure, monkeypatch):
    """Each text that reaches the canvas, with its box."""
    style.rendered(figure)
    found, draw = [], Text.draw

    def recording(text, renderer):
        draw(text, renderer)
        if text.get_visible() and text.get_text().strip():
            found.append((text.get_text(), text.get_window_extent(renderer).padded(-1.5)))

    with monkeypatch.context() as patch:
        patch.setattr(Text, "draw", recording)
        style.rendered(figure)
    return found


def legible_texts(figure, monkeypatch):
    texts = drawn_texts(figure, monkeypatch)
    assert [text for text, box in texts if figure.bbox.count_contains(box.corners()) < 4] == []
    assert [(one[0], other[0]) for one, other in itertools.combinations(texts, 2) if one[1].overlaps(other[1])] == []
    return [text for text, _ in texts]


def feature_figure(findings, feature, most, monkeypatch):
    figures = []
    monkeypatch.setattr(feature_figures, "rendered", lambda figure: figures.append(figure) or style.rendered(figure))
    return feature_figures.feature_picture(
        findings.split, findings.training, feature, findings.class_names, most
    ), figures[0]


def figure_of(findings, name):
    return findings.figures(findings.class_names, findings.concept_names)[name]()


def summaries(findings):
    makers = drawing.figure_makers(findings, findings.class_names, findings.concept_names)
    return {name: figure for name, make in makers.items() if (figure := make())}


def test_a_report_writes_its_files_and_removes_only_its_own_stale_ones(tmp_path, caplog):
    folder = tmp_path / "figures"
    (folder / "features").mkdir(parents=True)
    with run_files.own_files(tmp_path).guarding():
        for name in ("feature_origin.png", "feature_origin.pdf", "features/7.png", "features/8.png", "heatmaps.png"):
            write_text(folder / name, "earlier")
    for name in ("features/8.png", "features/2024.png", "features/mine.png"):
        (folder / name).write_text("the user's")
    findings = replace(qpm_findings(2, 3, 1), origins=None, class_names=["a/b", "\N{EGYPTIAN HIEROGLYPH A001}"])
    with run_files.own_files(tmp_path).guarding():
        drawn = drawing.draw_report(findings, tmp_path)

    names = {"set_sizes", "ward_sweep", "temperature", "confusion", "classes", "class_concepts", "confused_pair"}
    assert drawn.figures == {name: folder / f"{name}.png" for name in names}
    expected = {f"{name}.{kind}" for name in names for kind in ("png", "pdf")}
    expected |= {"heatmaps.png", *(f"features/{name}.png" for name in (0, 1, 2, 8, 2024, "mine"))}
    assert {path.relative_to(folder).as_posix() for path in folder.rglob("*.*")} == expected
    assert (folder / "heatmaps.png").read_text() == "earlier"
    assert b"/Type3" not in (folder / "classes.pdf").read_bytes()
    assert list(drawn.features) == [0, 1, 2]
    assert "No feature was split." in (tmp_path / "report.html").read_text("utf-8")
    assert ("No installed font" in caplog.text) == bool(fonts_for(findings.class_names)[1])


def test_hostile_names_are_drawn_as_text_that_fits(findings, monkeypatch):
    texts = {name: legible_texts(figure, monkeypatch) for name, figure in summaries(findings).items()}
    assert {"=1+1", "a/b", "50%_x", "$x$", HOSTILE[6]} <= set(texts["confusion"]) & set(texts["class_concepts"])
    assert "_<b>$x$" in texts["feature_origin"]


@pytest.mark.parametrize("make", [lambda: qpm_findings(40, 10), lambda: dotcbm_findings(40, 60, hostile=True)])
def test_figures_of_many_classes_say_that_they_show_some(make, monkeypatch):
    findings = make()
    texts = {
        name: legible_texts(figure, monkeypatch)
        for name, figure in summaries(replace(findings, set_sizes={})).items()
        if "class" in name or "confus" in name
    }
    assert "The 30 of lowest recall" in texts["classes"]
    assert "Classes: the 30 most confused of 40" in texts["class_concepts"]
    assert "All 40 classes, by number" in texts["confusion"]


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


def test_the_hardest_pair_counts_both_directions_and_survives_a_perfect_model(findings):
    confusion = 20 * np.eye(12, dtype=int)
    perfect = replace(findings, classes=replace(findings.classes, confusion=confusion.copy()))
    assert len(set(hardest_pair(perfect))) == 2
    assert figure_of(perfect, "confused_pair").get_suptitle().startswith("No test image was")
    confusion[1, 2], confusion[7, 9], confusion[9, 7] = 3, 2, 2
    assert hardest_pair(replace(findings, classes=replace(findings.classes, confusion=confusion))) == (7, 9)
    assert most_confused(confusion, 5) == [7, 9, 1, 2, 0]


def test_a_class_without_a_test_image_is_listed_last_with_its_count(findings, monkeypatch):
    confusion = findings.classes.confusion * (np.arange(12) != 3)[:, None]
    own = rate(confusion.diagonal(), confusion.sum(axis=1))
    figure = class_figures.classes(replace(findings, classes=ClassResults(confusion, own, own)), findings.class_names)
    assert figure.axes[0].get_yticklabels()[-1].get_text() == "a/b (0)"


def test_names_are_cut_to_one_line_and_fonts_are_found_for_their_letters():
    assert fitted("two\nlines\0", 20) == "two lines"
    assert fitted(f"{'long ' * 40}1", 10) != fitted(f"{'long ' * 40}2", 10)
    # matplotlib ships a font with the first letter, though not as its default.
    families, missing = fonts_for(["\N{MATHEMATICAL SCRIPT CAPITAL A}", "Чайка"])
    assert (len(families), missing) == (2, set())


def test_a_picture_shrinks_to_its_budget():
    noise = Image.fromarray(np.random.default_rng(0).integers(0, 256, (900, 1200, 3), np.uint8))
    small, file = style.compressed(noise, "jpeg", 150_000)[0], io.BytesIO()
    small.save(file, "jpeg")
    assert 40_000 < file.tell() <= 150_000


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
