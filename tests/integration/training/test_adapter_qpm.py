"""A QPM with an adapter on a frozen encoder, through the commands."""

import json
from pathlib import Path

import pytest
import torch
import yaml
from safetensors.torch import load_file

from conceptlight.qpm.study import QPMStudy
from conceptlight.serving.model_folder import read_model
from conceptlight_cli import main
from tests.support.helpers import (
    INTERRUPTIBLE,
    SMALL_FROZEN_DEMO,
    assert_model_folder_reproduces_metrics,
    assert_resuming_without_the_cache_changes_nothing,
    fit,
    small_demo_data,
    wandb_history,
)
from tests.support.jobs import Job, needs_linux

pytestmark = pytest.mark.usefixtures("in_an_empty_folder")

QUIET = "--wandb.mode=disabled"


def test_the_model_folder_alone_gives_the_metrics_and_so_does_a_run_without_the_cache():
    assert fit(*SMALL_FROZEN_DEMO, "--run_dir=run") == 0
    assert_model_folder_reproduces_metrics(Path("run"), small_demo_data())
    assert not any("encoder" in key for key in load_file("run/checkpoints/dense/weights.safetensors"))
    assert "qpm/train_map_sparsity" in {key for row in wandb_history(Path("run")) for key in row}
    assert fit(*SMALL_FROZEN_DEMO, "--encode.cache=false", "--trainer.max_epochs=1", QUIET, "--run_dir=fresh") == 0
    assert (QPMStudy(Path("run/study")).training().codes == QPMStudy(Path("fresh/study")).training().codes).all()


def test_a_resumed_run_is_an_undisturbed_one_although_the_cache_has_gone(monkeypatch):
    arguments = [*SMALL_FROZEN_DEMO, QUIET, INTERRUPTIBLE, "--encode.cache_dir=cache"]
    arguments += ["--dense.optimizer=schedule_free", "--finetune.optimizer=schedule_free"]
    assert_resuming_without_the_cache_changes_nothing(arguments, monkeypatch)


@pytest.mark.slow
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


def test_augmentation_that_cached_tokens_cannot_have_draws_a_warning(capsys):
    assert main(["check-data", *SMALL_FROZEN_DEMO, "--data.augmentation.color_jitter=0.1"]) == 0
    assert "only flip acts on cached tokens" in capsys.readouterr().err


def test_a_run_that_began_with_settings_that_are_gone_goes_on(monkeypatch, capsys):
    with monkeypatch.context() as patch:
        patch.setenv("INTERRUPT_AT", "qpm 1 2")
        assert fit(*SMALL_FROZEN_DEMO, QUIET, INTERRUPTIBLE, "--run_dir=run") == 130
    state, config = json.loads(Path("run/state.json").read_text()), yaml.safe_load(Path("run/config.yaml").read_text())
    gone = {"adapter.whitening": 0.75, "adapter.token_share": 0.25, "finetune.map_sparsity_limit": 0.75}
    for key, value in gone.items():
        group, name = key.split(".")
        state["settings"][key] = config[group][name] = value
    Path("run/state.json").write_text(json.dumps(state))
    Path("run/config.yaml").write_text(yaml.safe_dump(config))
    capsys.readouterr()
    assert fit("--config=run/config.yaml", "--trust_config") == 0
    said = capsys.readouterr()
    assert said.out.count("done before") == 4
    assert all(key in said.err for key in gone)
    assert main(["test", "--run_dir=run"]) == 0
