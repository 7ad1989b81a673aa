"""On a pretend GPU, the commands and the Python functions do their work there, and answer as they do on the CPU."""

import json
import shutil
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

from conceptlight import concept_sets, load
from conceptlight_cli import main
from conceptlight_pipelines.runs import sweep_folder
from splitters import split_qpm
from tests.support.helpers import fit, small_demo_data, write_class_folders
from tests.support.pretend_gpu import pretend
from tests.support.pretend_gpu.fits import METHODS, on
from tests.support.tiny_encoders import write_chat_model, write_hugging_face_vit, write_open_clip

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("in_an_empty_folder")]
each_device = pytest.mark.parametrize("kind", ["cuda", "mps"])
each_method = pytest.mark.parametrize("method", METHODS)


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """One of each method, beside new images of their classes."""
    folder = tmp_path_factory.mktemp("runs")
    for method, arguments in METHODS.items():
        more = ["--data.validation_share=0.2", "--trainer.limit_train_batches=1.0"]
        assert fit(*arguments, *more, "--run_dir", folder / method) == 0
    write_class_folders(folder / "images", small_demo_data().catalog.class_names, 2)
    return folder


def run(*args):
    assert main(list(map(str, args))) == 0


def run_on(kind, *args):
    with pretend(kind) as gpu:
        run(*args)
    assert gpu.dtypes(training=False) == {torch.float32}


def assert_close(found, expected):
    """For what JSON holds."""
    if isinstance(expected, dict):
        assert found.keys() == expected.keys()
        found, expected = [found[key] for key in expected], list(expected.values())
    if isinstance(expected, list):
        for pair in zip(found, expected, strict=True):
            assert_close(*pair)
    else:
        assert found == pytest.approx(expected, abs=1e-4)


def printed(capsys):
    return [json.loads(line) for line in capsys.readouterr().out.splitlines()]


@each_device
@each_method
def test_predict(runs, method, kind, capsys):
    arguments = ["predict", "--run_dir", runs / method, runs / "images", "--json"]
    run_on(kind, *arguments, *[f"--device={kind}"] * (kind != "cuda"))  # CUDA is taken unasked.
    found = printed(capsys)
    run(*arguments, "--device=cpu")
    assert len(found) == 14
    assert_close(found, printed(capsys))


@pytest.mark.parametrize(("method", "kind"), [("qpm", "cuda"), ("parts", "mps"), ("dotcbm", "mps")])
def test_explain(runs, method, kind, capsys):
    image = min(runs.glob("images/*/*.png"))
    run_on(kind, "explain", "--run_dir", runs / method, image, "--json", f"--device={kind}", "--out=pictures")
    assert printed(capsys)[0]["label"] == load(runs / method).predict(image)[0].label
    assert list(Path("pictures").glob("*.png"))


@each_device
def test_load_takes_images_that_are_on_the_device_and_corrections(runs, kind):
    pixels = torch.randint(256, (3, 3, 32, 32), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
    on_the_cpu = load(runs / "dotcbm")
    corrections = {next(iter(on_the_cpu.predict(pixels)[0].concepts)): 1.0}
    with pretend(kind) as gpu:
        found = load(runs / "dotcbm", device=kind).predict(pixels.to(kind), corrections=corrections)
    assert gpu.dtypes(training=False) == {torch.float32}
    expected = on_the_cpu.predict(pixels, corrections=corrections)
    assert_close(list(map(vars, found)), list(map(vars, expected)))


@each_device
@each_method
def test_calibrate(runs, method, kind):
    for device, command in ((kind, lambda *args: run_on(kind, *args)), ("cpu", run)):
        shutil.copytree(runs / method, device)
        command("calibrate", "--run_dir", device, "--data.root", runs / "images", "--device", device)
    image = min(runs.glob("images/*/*.png"))
    found, expected, before = (load(folder).predict(image)[0].p_values for folder in (kind, "cpu", runs / method))
    assert found == expected != before


@each_method
@pytest.mark.parametrize(("command", "kind"), [("test", "cuda"), ("validate", "mps")])
def test_test_and_validate(runs, method, command, kind, capsys):
    run_on(kind, command, "--run_dir", runs / method, "--json")
    found = json.loads(capsys.readouterr().out)
    run(command, "--run_dir", runs / method, "--json", "--trainer.accelerator=cpu")
    assert_close(found, json.loads(capsys.readouterr().out))


@each_device
def test_split_with_the_splitters_that_read_images(runs, kind, tmp_path):
    encoder = write_hugging_face_vit(tmp_path / "dino", "dinov2")
    arguments = [
        *["--splitter=ActivationSplitter", "--splitter=DinoSplitter", f"--splitter.encoder={encoder}"],
        *["--splitter.image_size=16", f"--split.similarity.encoder={encoder}", "--split.similarity.image_size=16"],
    ]
    run_on(kind, "split", "--run_dir", shutil.copytree(runs / "qpm", kind), *arguments)
    run("split", "--run_dir", shutil.copytree(runs / "qpm", "cpu"), *arguments, "--trainer.accelerator=cpu")
    found, expected = (
        {path.name: json.loads(path.read_text())["metrics"] for path in Path(folder).glob("splits/[!.]*.json")}
        for folder in (kind, "cpu")
    )
    assert len(found) == 2
    assert_close(found, expected)


@pytest.mark.parametrize(("method", "kind"), [("qpm", "mps"), ("parts", "cuda"), ("dotcbm", "mps")])
def test_report(runs, method, kind):
    run_on(kind, "report", "--run_dir", shutil.copytree(runs / method, "run"), "--report.draw=true")
    assert list(Path("run/figures").iterdir())
    assert Path("run/report.html").exists()


def test_export_stays_on_the_cpu(runs):
    with pretend("cuda") as gpu:
        run("export", "--run_dir", runs / "qpm", "--out=export")
    assert {layer.device.type for layer in gpu.layers} == {"cpu"}


def test_sweep(monkeypatch):
    def fit_in_this_process(args, environment):
        status = fit(*args)
        return Mock(returncode=status, poll=lambda: status)

    monkeypatch.setattr(sweep_folder, "start_fit", fit_in_this_process)
    with pretend("cuda") as gpu:
        run("sweep", *METHODS["qpm"], *on("cuda"), "--n_features=7", "--out=sweep")
    assert torch.bfloat16 in gpu.dtypes(training=True)
    assert len(list(Path("sweep").glob("*/metrics.json"))) == 1


@each_device
def test_split_qpm(kind):
    torch.manual_seed(0)
    backbone = nn.Sequential(nn.Conv2d(3, 8, 3), nn.ReLU(), nn.Conv2d(8, 4, 3), nn.ReLU())
    assignment = torch.tensor([[1, 1, 0, 0], [1, 0, 1, 0], [1, 0, 0, 1], [0, 1, 1, 0], [0, 1, 0, 1], [0, 0, 1, 1]])
    images = torch.randn(3, 90, 3, 6, 6)
    with torch.no_grad():
        features = backbone(images.flatten(0, 1)).mean(dim=(2, 3))
    mean, std = features.mean(dim=0), features.std(dim=0)
    labels = ((features - mean) / std @ assignment.T.float()).argmax(dim=1).view(3, -1)

    def split(device):
        """Everything is handed over on the device."""
        names = ("train", "calibration", "test")
        batches = {name: [(images[n].to(device), labels[n].to(device))] for n, name in enumerate(names)}
        head = {"feature_mean": mean.to(device), "feature_std": std.to(device)}
        return split_qpm(backbone.to(device), assignment.to(device), **batches, **head)

    expected = split("cpu")
    with pretend(kind) as gpu:
        found = split(kind)
    assert gpu.dtypes(training=False) == {torch.float32}
    assert np.array_equal(*(each.splits["monoqpm"].concept_assignment for each in (found, expected)))
    assert_close(found.metrics, expected.metrics)


def test_the_scorer_of_concepts(tmp_path):
    name, texts = write_open_clip(tmp_path / "clip"), ["red wings", "a long tail"]
    images = [Image.new("RGB", (40, 40), colour) for colour in ("red", "blue", "white")]
    with pretend("cuda") as gpu:
        found = concept_sets.clip_scorer(name)(images, texts)
    assert gpu.dtypes(training=False) == {torch.float32}
    np.testing.assert_allclose(found, concept_sets.clip_scorer(name)(images, texts), atol=1e-5)


def test_a_local_language_model(tmp_path):
    name, classes, concepts = write_chat_model(tmp_path / "chat"), ["crow", "Blue jay"], ["red", "red wings"]

    def ask():
        model = concept_sets.LanguageModel(name)
        return concept_sets.ask_classes(model, classes, concepts), concept_sets.propose_concepts(model, classes[:1])

    with pretend("cuda") as gpu:
        answers, proposals = ask()
    assert gpu.dtypes(training=False) == {torch.float32}
    expected_answers, expected_proposals = ask()
    np.testing.assert_allclose(answers, expected_answers, atol=1e-5)
    assert proposals == expected_proposals
