import io
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from conceptlight.io.files import write_text
from conceptlight.report import class_figures, drawing, style
from conceptlight.report.confusions import hardest_pair, most_confused
from conceptlight.report.findings import ClassResults
from conceptlight.report.lettering import fitted, fonts_for
from conceptlight.runs import run_files
from tests.support.figure_texts import figure_of, legible_texts, summaries
from tests.support.report_data import HOSTILE, dotcbm_findings, qpm_findings, rate


@pytest.fixture(scope="module")
def findings():
    return qpm_findings(hostile=True)


@pytest.fixture(autouse=True)
def _in_the_reports_style():
    with style.styled(["sans-serif"]):
        yield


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
