"""A QPM on discovered parts, through the commands."""

import json
import re
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from conceptlight import load
from conceptlight.encoders.base import ImageEncoder
from conceptlight.encoders.cache import FeatureCache
from conceptlight.models.codes import recording_patch_codes
from conceptlight.qpm.study import QPMStudy
from conceptlight.serving.model_folder import read_model
from conceptlight_cli import main
from datamodules import ImageFolderDataModule
from tests.support.helpers import (
    INTERRUPTIBLE,
    SMALL_PARTS_DEMO,
    TINY,
    TINY_FROZEN,
    assert_model_folder_reproduces_metrics,
    assert_resuming_without_the_cache_changes_nothing,
    fit,
    read_metrics,
    run_program,
    small_demo_data,
    wandb_history,
    write_class_folders,
)
from tests.support.jobs import Job, needs_linux
from tests.support.tiny_encoders import write_hugging_face_vit

pytestmark = pytest.mark.usefixtures("in_an_empty_folder")

QUIET = "--wandb.mode=disabled"


def options(folder):
    own = [f"--data.root={folder}/images", f"--encode.cache_dir={folder}/cache", "--data.batch_size=20"]
    return ["--config=folder_qpm.yaml", *TINY_FROZEN, *own, "--assign.n_features=4", "--assign.n_per_class=2"]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("parts")
    write_class_folders(folder / "images", "abcde", 20)
    assert fit(*options(folder), f"--run_dir={folder}/run", "--report.draw=true") == 0
    return folder / "run"


def data_of(run):
    return ImageFolderDataModule(root=run.parent / "images", calibration_share="auto", seed=0)


def test_the_model_folder_alone_gives_the_metrics_that_cached_tokens_gave(run):
    assert_model_folder_reproduces_metrics(run, data_of(run))


def test_the_probe_and_the_parts_are_in_the_metrics_the_dashboard_and_the_report(run):
    metrics, logged = read_metrics(run), {key for row in wandb_history(run) for key in row}
    assert {"probe/accuracy", "probe/aps_fuzziness", "parts/count"} <= metrics.keys() <= logged
    assert "report/parts_figure.path" in logged
    best = max(metrics["probe/accuracy"], metrics["dense/accuracy"])
    assert re.search(f"The best black box, [^,]*, gets {best:.1%}", (run / "report.html").read_text())


@torch.no_grad()
def test_a_code_is_the_share_of_a_part_where_a_channel_fires(run):
    model, training = read_model(run / "model"), QPMStudy(run / "study").training()
    encoder, finder = model.qpm.backbone.encoder, model.qpm.backbone.adapter.finder
    images = torch.stack([model.preprocessing(each.picture.open()) for each in data_of(run).catalog.of("train")[:8]])
    with recording_patch_codes(encoder, 16) as blocks:
        patches = encoder(images).patches
    expected = torch.einsum("ngp,npc->ngc", finder.pooled(patches)[1], torch.cat(blocks, dim=2).float())
    np.testing.assert_allclose(training.codes[:8], expected.flatten(1), atol=0.02)


def test_with_a_warm_cache_another_seed_and_other_parts_encode_no_image(run, monkeypatch):
    sizes, forward = [], ImageEncoder.forward
    monkeypatch.setattr(
        ImageEncoder, "forward", lambda self, images: sizes.append(len(images)) or forward(self, images)
    )
    other = ["--seed_everything=1", "--parts.count=3", "--data.validation_share=0.2", "--report.draw=true"]
    assert fit(*options(run.parent), *other, QUIET, "--run_dir=other") == 0
    assert sizes == [1, 2]  # The made-up images on which `check_codes` tries the encoder.
    assert read_metrics(Path("other"))["parts/count"] <= 3


def test_the_commands_work_with_the_cache_gone(run, capsys, monkeypatch):
    shutil.copytree(run, "copy")
    monkeypatch.setattr(FeatureCache, "__init__", None)
    photo, here = str(run.parent / "images/b/images3.png"), "--run_dir=copy"
    assert main(["test", here, "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["monoqpm/nll"] == pytest.approx(read_metrics(run)["monoqpm/nll"], 1e-3)
    for command in (["explain", photo], ["export"], ["split", "--splitter=ActivationSplitter"], ["report"]):
        assert main([command[0], here, *command[1:]]) == 0, command
    assert "activation" in Path("copy/report.html").read_text().lower()
    assert Path("explanations/images3.png").stat().st_size
    (answer,) = load("copy/model").predict(photo)
    exported = json.loads(run_program([sys.executable, "copy/export/predict.py", photo]).stdout)
    assert (exported["label"], exported["prediction_set"]) == (answer.label, answer.prediction_set)
    parts, concepts = (
        read_model(run / "model").qpm.feature_parts,
        json.loads(Path("copy/export/export.json").read_text()),
    )
    assert [each["part"] for each in concepts["concepts"]] == [parts[each["map"]] for each in concepts["concepts"]]


def test_without_the_cache_the_codes_and_the_probe_are_the_same(run):
    assert fit(*options(run.parent), "--encode.cache=false", "--trainer.max_epochs=2", QUIET, "--run_dir=fresh") == 0
    codes = [QPMStudy(each / "study").training().codes.astype(float) for each in (run, Path("fresh"))]
    assert abs(codes[0] - codes[1]).max() == 0
    assert read_metrics(Path("fresh"))["probe/nll"] == pytest.approx(read_metrics(run)["probe/nll"], abs=1e-3)


def test_a_dense_model_is_lent_with_its_parts_and_only_to_the_same_settings(run, capsys):
    arguments = [*options(run.parent), QUIET, f"--dense.from_run={run}"]
    assert fit(*arguments, "--parts.count=3") == 2
    assert "parts.count was 8" in capsys.readouterr().err
    assert fit(*arguments, "--dense.feature_sparsity=1") == 2
    assert "dense.feature_sparsity was 0.0 and is 1.0" in capsys.readouterr().err
    assert fit(*arguments, "--run_dir=borrower") == 0
    assert read_metrics(Path("borrower")) == read_metrics(run)


def test_a_resumed_run_is_an_undisturbed_one_although_the_cache_has_gone(monkeypatch):
    arguments = [*SMALL_PARTS_DEMO, QUIET, INTERRUPTIBLE, "--encode.cache_dir=cache", "--data.augmentation.flip=true"]
    assert_resuming_without_the_cache_changes_nothing(arguments, monkeypatch)


@needs_linux
def test_two_processes_train_the_model_that_one_does():
    arguments = [*SMALL_PARTS_DEMO, QUIET, "--parts.noise=0", "--trainer.max_epochs=1"]  # Each rank has its own noise.
    Job(*arguments, "--run_dir=2", "--encode.cache_dir=shared", ranks=2).succeed()
    assert_model_folder_reproduces_metrics(Path("2"), small_demo_data())
    assert fit(*arguments, "--run_dir=1", "--encode.cache_dir=alone") == 0
    assert read_model(Path("1/model")).concept_list() == read_model(Path("2/model")).concept_list()
    assert read_metrics(Path("2")) == pytest.approx(read_metrics(Path("1")), abs=1e-2)


@pytest.mark.parametrize("kind", ["grey noise", "stripes"])
def test_two_classes_of_five_images_with_no_object_train(kind):
    rng = np.random.default_rng(0)
    for label, name in enumerate("ab"):
        Path("images", name).mkdir(parents=True)
        for number in range(5):
            stripes = 120 * (np.indices((30, 40))[label] // 2 % 2) if kind == "stripes" else 120 * label
            pixels = (stripes + rng.integers(100, size=(30, 40))).astype(np.uint8)
            Image.fromarray(pixels).save(f"images/{name}/{number}.png")
    own = ["--data.root=images", "--finetune.min_steps=20", "--conformal.alpha=0.5"]
    assert fit("--config=folder_qpm.yaml", *TINY_FROZEN, *own, QUIET, "--run_dir=run") == 0
    answers = load("run").predict(files := sorted(Path("images").glob("*/*.png")), 0.5)
    assert np.mean([each.label == file.parent.name for each, file in zip(answers, files, strict=True)]) >= 0.8


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("--parts.count=0", "parts.count must be at least 1"),
        ("--parts.count=1000", "parts.count must be at most 32"),
        ("--parts.shrinkage=2", "parts.shrinkage must be from 0 to 1"),
        ("--parts.features=4", "assign.n_features"),
        ("--adapter.whitening=0.75", "Remove it"),
    ],
)
def test_a_mistake_is_told_before_any_work(option, message, capsys):
    assert fit(*SMALL_PARTS_DEMO, option, "--run_dir=run") == 2
    assert message in capsys.readouterr().err
    assert not Path("run").exists()


def test_settings_without_effect_draw_a_warning(run, capsys):
    assert main(["check-data", *options(run.parent), "--data.augmentation.color_jitter=0.1", "--adapter.width=9"]) == 0
    said = capsys.readouterr().err
    assert "only flip acts on parts" in said
    assert "no effect: adapter.*" in said
    assert main(["check-data", "--config=folder_qpm.yaml", *TINY, f"--data.root={run.parent}/images"]) == 0
    assert "start from folder_resnet_qpm.yaml" in capsys.readouterr().err


def test_check_data_stops_at_the_image_size_and_not_at_an_encoder_that_is_out_of_reach(run, capsys, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    for option, status, kind in [
        ("data.image_size=30", 1, "bad_input"),
        ("backbone.name=a/b", 0, "encoder_unavailable"),
    ]:
        assert main(["check-data", *options(run.parent), f"--{option}", "--json"]) == status
        assert kind in [problem["kind"] for problem in json.loads(capsys.readouterr().out)["problems"]]


def test_a_run_on_a_folder_of_weights_is_tested_from_elsewhere_and_without_them(run, monkeypatch):
    write_hugging_face_vit(Path("my_encoder"), "dinov2")
    own = ["--backbone.name=my_encoder", "--data.image_size=16", f"--data.root={run.parent}/images"]
    brief = ["--trainer.max_steps=2", "--assign.restarts=1", "--report.draw=false", QUIET]
    assert fit("--config=folder_qpm.yaml", *own, *brief, "--run_dir=own") == 0
    shutil.rmtree("my_encoder")
    monkeypatch.chdir("own")
    assert main(["test", "--run_dir=."]) == 0
