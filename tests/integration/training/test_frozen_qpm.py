"""A QPM on a frozen encoder, through the commands."""

import json
import shutil
import sys
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from conceptlight import load
from conceptlight.encoders.base import ImageEncoder
from conceptlight.encoders.cache import FeatureCache
from conceptlight.qpm.study import QPMStudy
from conceptlight.serving.model_folder import read_model
from conceptlight_cli import main
from datamodules import ImageFolderDataModule
from tests.support.helpers import (
    INTERRUPTIBLE,
    SMALL_FROZEN_DEMO,
    TINY,
    TINY_FROZEN,
    assert_model_folder_reproduces_metrics,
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
    folder = tmp_path_factory.mktemp("frozen")
    write_class_folders(folder / "images", "abcde", 20)
    assert fit(*options(folder), f"--run_dir={folder}/run", "--report.draw=true") == 0
    return folder / "run"


def test_the_model_folder_alone_gives_the_metrics_that_cached_tokens_gave(run):
    assert_model_folder_reproduces_metrics(run, ImageFolderDataModule(root=run.parent / "images", seed=0))
    assert not any("encoder" in key for key in load_file(run / "checkpoints/dense/weights.safetensors"))


def test_the_probe_is_in_the_metrics_the_dashboard_and_the_report(run):
    metrics, logged = read_metrics(run), {key for row in wandb_history(run) for key in row}
    assert {"probe/accuracy", "probe/aps_fuzziness", "qpm/sid5"} <= metrics.keys()
    assert {*metrics, "qpm/train_map_sparsity"} <= logged
    assert (
        f"A linear probe, which cannot be read, gets {metrics['probe/accuracy']:.1%}"
        in (run / "report.html").read_text()
    )


def test_with_a_warm_cache_another_seed_and_k_encode_no_image(run, monkeypatch):
    sizes, forward = [], ImageEncoder.forward
    monkeypatch.setattr(
        ImageEncoder, "forward", lambda self, images: sizes.append(len(images)) or forward(self, images)
    )
    other = ["--seed_everything=1", "--assign.n_features=5", "--data.validation_share=0.2", "--report.draw=true"]
    assert fit(*options(run.parent), *other, QUIET, "--run_dir=other") == 0
    assert sizes == [1, 2]  # The made-up images on which `check_codes` tries the encoder.
    assert len({(each / "model/trained.safetensors").read_bytes() for each in (Path("other"), run)}) == 2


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


def test_without_the_cache_the_codes_and_the_probe_are_the_same(run):
    assert fit(*options(run.parent), "--encode.cache=false", "--trainer.max_epochs=2", QUIET, "--run_dir=fresh") == 0
    codes = [QPMStudy(each / "study").training().codes.astype(float) for each in (run, Path("fresh"))]
    assert abs(codes[0] - codes[1]).max() == 0
    assert read_metrics(Path("fresh"))["probe/nll"] == pytest.approx(read_metrics(run)["probe/nll"], abs=1e-3)


def test_a_dense_model_is_lent_only_to_the_same_adapter(run, capsys):
    arguments = [*options(run.parent), QUIET, f"--dense.from_run={run}"]
    assert fit(*arguments, "--adapter.whitening=1") == 2
    assert "adapter.whitening was 0.75" in capsys.readouterr().err
    assert fit(*arguments, "--dense.feature_sparsity=1") == 2
    assert "dense.feature_sparsity was 0.0 and is 1.0" in capsys.readouterr().err
    assert fit(*arguments, "--run_dir=borrower") == 0
    assert read_metrics(Path("borrower")) == read_metrics(run)


@pytest.mark.parametrize("optimizer", ["adamw", "schedule_free"])
def test_a_resumed_run_is_an_undisturbed_one_although_the_cache_has_gone(optimizer, monkeypatch):
    arguments = [
        *SMALL_FROZEN_DEMO,
        QUIET,
        INTERRUPTIBLE,
        "--encode.cache_dir=cache",
    ]
    arguments += [f"--dense.optimizer={optimizer}", f"--finetune.optimizer={optimizer}"]
    assert fit(*arguments, "--run_dir=calm") == 0
    for moment, status in {"dense 1 2": 130, "qpm 1 2": 130, "never": 0}.items():
        monkeypatch.setenv("INTERRUPT_AT", moment)
        shutil.rmtree("cache")
        assert fit(*arguments, "--run_dir=shaken") == status
    assert read_metrics(Path("shaken")) == read_metrics(Path("calm"))


@needs_linux
def test_two_processes_share_the_encoding_and_find_the_concepts_that_one_does():
    # Without batch norm, whose statistics CPU ranks do not share.
    arguments = [*SMALL_FROZEN_DEMO, QUIET, "--adapter.hidden=[]", "--finetune.lr=0", "--trainer.max_epochs=1"]
    arguments += ["--adapter.norm_maps=false", "--dense.optimizer=schedule_free"]
    Job(*arguments, "--run_dir=2", "--encode.cache_dir=shared", ranks=2).succeed()
    keys = torch.cat([load_file(path)["keys"] for path in Path("shared").rglob("*.safetensors")])
    assert len(keys) == len(keys.unique(dim=0)) == 2 * 77 + 49
    assert_model_folder_reproduces_metrics(Path("2"), small_demo_data())
    assert fit(*arguments, "--run_dir=1", "--encode.cache_dir=alone", "--dense.from_run=2") == 0
    assert (QPMStudy(Path("1/study")).training().codes == QPMStudy(Path("2/study")).training().codes).all()
    assert read_model(Path("1/model")).concept_list() == read_model(Path("2/model")).concept_list()


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("--data.image_size=[32,43]", "patch size, 8, and 43 is not. Try 40 or 48."),
        ("--backbone.name=nobody/nothing", "first run `prepare` with this config"),
        ("--backbone.unstrided_stages=1", "backbone.unstrided_stages has no effect"),
        ("--backbone.weights=some.pth", "backbone.weights is for networks that are fine-tuned"),
        ("--dense.epochs=0", "has no pretrained classifier"),
        ("--adapter.width=5", "assign.n_features"),
        ("--probe.epoch=3", "Did you mean 'epochs'"),
        ("--finetune.temperature=0", "finetune.temperature must be"),
        ("--finetune.map_sparsity=-1", "finetune.map_sparsity must be at least 0"),
    ],
)
def test_a_mistake_is_told_before_any_work(option, message, capsys, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    assert fit(*SMALL_FROZEN_DEMO, option, "--run_dir=run") == 2
    assert message in capsys.readouterr().err
    assert not Path("run").exists()


def test_settings_without_effect_draw_a_warning(run, capsys):
    assert main(["check-data", *options(run.parent), "--data.augmentation.color_jitter=0.1"]) == 0
    assert "only flip acts on cached tokens" in capsys.readouterr().err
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
