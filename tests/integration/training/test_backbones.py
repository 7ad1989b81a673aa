"""Each family of backbones through every stage."""

import json

import pytest
import timm
import torch
import yaml
from safetensors.torch import load_file, save_file

import conceptlight
from datamodules import GeneratedDataModule
from tests.support.helpers import assert_model_folder_reproduces_metrics, command, fit, read_metrics, run_program
from tests.support.tiny_backbones import NARROW, SWIN, as_if_trained, normalised

NAMED = ["resnet18", "resnet34", "resnet50", "inception_v3", SWIN, "convnext_tiny", "efficientnet_b0"]
DATA = {"n_classes": 5, "train_per_class": 4, "held_out_per_class": 4, "image_size": 64, "batch_size": 10, "seed": 0}

LARGER = ("resnet34", "resnet50", "inception_v3", SWIN, "convnext_tiny", "efficientnet_b0")


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def config(tmp_path, name, options=None, **data):
    settings = {
        "data": {"class_path": "datamodules.GeneratedDataModule", "init_args": DATA | data},
        "backbone": {"name": name, "pretrained": False, "options": NARROW[name] if options is None else options},
        "dense": {"epochs": 1},
        "assign": {"n_features": 5, "n_per_class": 3, "restarts": 1},
        "finetune": {"epochs": 1},
        "wandb": {"mode": "disabled"},
        "trainer": {"accelerator": "cpu", "precision": "32-true"},
    }
    (tmp_path / "config.yml").write_text(yaml.safe_dump(settings))
    return ["--config", tmp_path / "config.yml"]


def assert_reproduced(run_dir, **data):
    data = GeneratedDataModule(**DATA | data)
    assert_model_folder_reproduces_metrics(run_dir, data)
    samples = data.catalog.of("test")
    answers = conceptlight.load(run_dir).predict([sample.picture.open() for sample in samples], alpha=0.3)
    right = [answer.label == data.catalog.class_names[s.label] for answer, s in zip(answers, samples, strict=True)]
    assert sum(right) / len(right) == pytest.approx(read_metrics(run_dir)["monoqpm/accuracy"])


@pytest.mark.parametrize("name", [pytest.param(name, marks=[pytest.mark.slow] * (name in LARGER)) for name in NAMED])
def test_a_narrow_backbone_goes_through_all_stages(name, tmp_path):
    side = 75 if name == "inception_v3" else 64
    assert fit(*config(tmp_path, name, NARROW.get(name, {}), image_size=side), "--run_dir=run") == 0
    assert_reproduced(tmp_path / "run", image_size=side)


@pytest.mark.slow
@pytest.mark.parametrize("name", NAMED)
def test_a_full_backbone_goes_through_all_stages(name, tmp_path):
    side = 299 if name == "inception_v3" else 224
    assert fit(*config(tmp_path, name, {}, image_size=side), "--run_dir=run") == 0
    assert_reproduced(tmp_path / "run", image_size=side)


@pytest.mark.slow
def test_a_head_that_gets_no_gradient_does_not_stall_two_processes(tmp_path):
    arguments = [*config(tmp_path, "convnext_tiny"), "--trainer.devices=2", "--trainer.strategy=ddp", "--run_dir=run"]
    run_program(command("fit", *arguments))
    assert_reproduced(tmp_path / "run")


def classifier_file(path, n_classes=5):
    network = as_if_trained(timm.create_model("resnet18", num_classes=n_classes, **NARROW["resnet18"]))
    save_file(network.state_dict(), path)
    return network


def test_with_no_dense_epochs_the_pretrained_classifier_is_evaluated_on_its_classes(tmp_path):
    theirs = classifier_file(tmp_path / "w.safetensors")
    arguments = ["--dense.epochs=0", "--backbone.weights=w.safetensors", "--backbone.unstrided_stages=0"]
    assert fit(*config(tmp_path, "resnet18", class_step=2), *arguments, "--run_dir=run") == 0

    data = GeneratedDataModule(**DATA, class_step=2)
    batch = torch.stack([data.preprocessing(sample.picture.open()) for sample in data.catalog.of("test")])
    logits = theirs(normalised(batch))[:, [0, 2, 4]]
    nll = torch.nn.functional.cross_entropy(logits, torch.tensor(data.catalog.labels("test")))
    assert read_metrics(tmp_path / "run")["dense/nll"] == pytest.approx(nll.item(), rel=1e-4)
    dense = load_file(tmp_path / "run/checkpoints/dense/weights.safetensors")
    assert torch.equal(dense["backbone.network.bn1.running_mean"], theirs.bn1.running_mean)


@pytest.mark.slow
def test_a_run_follows_the_contents_of_its_weights_and_its_model_needs_no_file(tmp_path, capsys):
    arguments, first, moved = config(tmp_path, "resnet18"), tmp_path / "first.st", tmp_path / "moved.st"
    classifier_file(first)
    assert fit(*arguments, "--backbone.weights", first) == 0
    first.rename(moved)
    assert fit(*arguments, "--backbone.weights", moved, "--backbone.unstrided_stages=1") == 0
    (run_dir,) = (tmp_path / "runs").iterdir()
    assert fit(*arguments, "--backbone.weights", moved, "--dense.from_run", run_dir, "--run_dir=second") == 0

    classifier_file(moved, n_classes=6)
    for reuse in ("--run_dir", "--dense.from_run"):
        assert fit(*arguments, "--backbone.weights", moved, reuse, run_dir) == 2
        assert "the contents of backbone.weights differ" in capsys.readouterr().err

    moved.unlink()
    description = json.loads((run_dir / "model/model.json").read_text())
    assert "weights" not in description["backbone"]
    description["backbone"] |= {"weights": str(moved), "pretrained": True}
    (run_dir / "model/model.json").write_text(json.dumps(description))
    assert_reproduced(run_dir)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--dense.epochs=0"], "backbone.pretrained is false"),
        (["--dense.epochs=-1"], "dense.epochs must be at least 0"),
        (["--dense.epochs=0", "--backbone.weights=w.st"], "has 9 classes and the dataset has 5"),
        (["--backbone.weights=gone.st"], "gone.st is not a file"),
        (["--backbone.weights=w.st", "--backbone.name=resnet34"], "does not fit resnet34"),
    ],
)
def test_a_mistake_is_told_before_a_run_begins(arguments, message, tmp_path, capsys):
    classifier_file(tmp_path / "w.st", n_classes=9)
    assert fit(*config(tmp_path, "resnet18"), *arguments) == 2
    assert message in capsys.readouterr().err
    assert not (tmp_path / "runs").exists()
