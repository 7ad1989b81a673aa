"""A third method, which this file alone defines, gets all that shared code offers."""

import json
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from matplotlib.figure import Figure
from PIL import Image
from torch import nn

import conceptlight
from conceptlight import methods
from conceptlight.copies.prints import PRINT
from conceptlight.copies.seen import Seen
from conceptlight.io.images import Preprocessing
from conceptlight.report.analysis import Analysis
from conceptlight.report.drawing import draw_report
from conceptlight.report.findings import Findings
from conceptlight.report.pieces import Column, Sections, Statement
from conceptlight.runs import run_files
from conceptlight.runs.study import HeldOut
from conceptlight.serving.familiarity import TrainingDistance
from conceptlight.serving.model_folder import StoredModel, Term, read_model, write_model
from conceptlight.serving.wording import Concept
from conceptlight_cli import main
from conceptlight_pipelines.new_data import evaluating
from conceptlight_pipelines.reporting import summary

CHANNELS, CLASSES = ["red", "green", "blue"], ["rose", "leaf", "sky"]
COLOURS = 0.3 + 0.3 * np.eye(3, dtype=np.float32)

METHOD = methods.Method(
    stored_class=f"{__name__}:StoredHues",
    models={"hues": "Mean hue"},
    baseline="probe",
    storing_stage="average",
    files={"average": ("study/hues.txt",)},
    figures=("palette",),
)


@dataclass(frozen=True, eq=False, kw_only=True)
class StoredHues(StoredModel):
    """Its features are an image's mean colour, and each class is one colour."""

    kind = "hues"

    linear: nn.Linear

    @property
    def network(self):
        return self.linear

    def description(self):
        return {}

    @classmethod
    def rebuild(cls, description, weights):
        return {"linear": nn.Linear(3, 3, bias=False)}

    def _look(self, images):
        maps = images / 255
        return maps.mean(dim=(2, 3)), maps, maps.mean(dim=(2, 3))

    def logits(self, features):
        return self.linear(features)

    def concept_list(self):
        return [Concept(name, channel, [channel]) for channel, name in enumerate(CHANNELS)]

    def activations(self, features):
        return features

    def terms(self, features, label):
        return [Term(label, CHANNELS[label], features[label].item(), features[label].item(), is_own=True)], 0.0

    def named_concepts(self, features, label):
        return dict(zip(CHANNELS, features.tolist(), strict=True))

    def scores(self):
        def nearness(outputs, noise):
            return torch.cdist(outputs.features.double(), torch.tensor(COLOURS).double()).numpy()

        return {**super().scores(), "nearness": nearness}


@dataclass(frozen=True, eq=False, kw_only=True)
class HueFindings(Findings):
    method = METHOD
    columns = {"Concepts": [Column("saturation", "Saturation", ".0%")]}  # noqa: RUF012
    concepts_of_classes = np.eye(3)

    folder: Path

    def statements(self):
        return [Statement("note", "It is colourful.", "")]

    def figures(self, names, concept_names):
        return {"palette": lambda: Figure((1, 1))}

    def sections(self):
        return Sections(self.folder, {"motto": "Mostly pastel"}, {"concepts": CHANNELS}, [[0], [1], [2]])


def labelled_colours(count, seed):
    labels = np.arange(count) % 3
    colours = COLOURS[labels] + np.random.default_rng(seed).normal(0, 0.1, (count, 3))
    return torch.tensor(colours, dtype=torch.float32), torch.tensor(labels)


def distances(colours):
    """[N, classes]"""
    return np.linalg.norm(np.asarray(colours, float)[:, None] - COLOURS, axis=2)


CALIBRATION, TEST = labelled_colours(99, seed=0), labelled_colours(60, seed=1)
RADIUS = np.sort(distances(CALIBRATION[0])[np.arange(99), CALIBRATION[1]])[89]  # The 90th of 99, for alpha 0.1.


@pytest.fixture(autouse=True)
def _registered(monkeypatch):
    monkeypatch.setitem(methods.REGISTRY, "hues", f"{__name__}:METHOD")


@pytest.fixture
def folder(tmp_path):
    linear = nn.Linear(3, 3, bias=False)
    linear.load_state_dict({"weight": torch.eye(3)})
    distance, seen = TrainingDistance.fitted([CALIBRATION], 3), Seen(np.zeros(1, np.int64), np.zeros(1, PRINT))
    model = StoredHues(
        linear=linear,
        class_names=CLASSES,
        preprocessing=Preprocessing(4, 4),
        calibration_features=CALIBRATION[0],
        calibration_labels=CALIBRATION[1],
        distance=distance,
        calibration_distances=distance(CALIBRATION[0]),
    )
    write_model(tmp_path / "model", model, seen, seen)
    return tmp_path / "model"


def test_predict_and_explain_make_sets_by_its_own_score(folder, tmp_path, capsys):
    # The first two differ by a constant in every logit, so that no score of the logits tells them apart.
    colours = np.array([(115, 115, 77), (235, 235, 197), (77, 77, 153)])
    files = [str(tmp_path / f"{number}.png") for number in range(len(colours))]
    for file, colour in zip(files, colours.tolist(), strict=True):
        Image.new("RGB", (4, 4), tuple(colour)).save(file)
    expected = [np.array(CLASSES)[row <= RADIUS].tolist() for row in distances(colours / 255)]
    assert expected == [["rose", "leaf"], [], ["sky"]]

    arguments = ["predict", "--run_dir", str(folder), *files, "--json", "--allow_empty", "--device=cpu"]
    assert main([*arguments, "--score=nearness"]) == 0
    assert [json.loads(line)["prediction_set"] for line in capsys.readouterr().out.splitlines()] == expected
    assert conceptlight.load(folder).explain(files[0], score="nearness").prediction_set == expected[0]
    assert main([*arguments, "--score=farness"]) == 2
    assert "thr, aps, raps, saps, aps_plain, nearness" in capsys.readouterr().err


def test_the_command_test_measures_its_own_score(folder):
    metrics = evaluating._measure(read_model(folder), SimpleNamespace(features=TEST[0], labels=TEST[1]), Analysis())
    sets = distances(TEST[0]) <= RADIUS
    assert metrics["hues/nearness_coverage"] == pytest.approx(sets[np.arange(60), TEST[1]].mean())
    assert metrics["hues/nearness_set_size"] == pytest.approx(sets.sum(axis=1).mean())
    assert "NEARNESS, class-conditional" in summary.of_sets(metrics, "hues", 0, 9)


def test_its_report_has_its_own_pieces_and_its_files_count_as_the_runs(tmp_path):
    template = '{% extends "report.html" %}{% block sections %}{{ motto }}{{ figure("palette", "", "") }}{% endblock %}'
    (tmp_path / "page.html").write_text(template)
    (tmp_path / "page.js").write_text("start(() => []);")
    logits, analysis, run = HeldOut(*CALIBRATION, *TEST), Analysis(), tmp_path / "run"
    findings = HueFindings(
        folder=tmp_path,
        title="garden",
        class_names=CLASSES,
        concept_names=CHANNELS,
        images={"calibration": 99, "test": 60},
        skipped_images=0,
        alpha=analysis.alpha,
        metrics={f"hues/{key}": value for key, value in (analysis.metrics(logits) | {"saturation": 0.5}).items()},
        models=["hues"],
        spread={},
        classes=analysis.classes(logits),
        set_sizes={},
        config="method: hues",
    )
    with run_files.own_files(run).guarding():
        assert set(draw_report(findings, run).figures) == {"confusion", "classes", "palette"}

    page = (run / "report.html").read_text("utf-8")
    for piece in ("Mean hue classifies", "It is colourful.", "Saturation", "Mostly pastel", 'id="figure-palette"'):
        assert piece in page
    assert "QPM" not in page
    assert "CBM" not in page
    assert not run_files.own_files(run).is_users(run / "figures/palette.png")
    waiting = set(run_files.still_to_write(run, "hues", ["average", "report"], draws=True))
    assert {"study/hues.txt", "model/*.json", "figures/palette.pdf"} <= waiting
    assert "figures/ward_sweep.png" not in waiting
