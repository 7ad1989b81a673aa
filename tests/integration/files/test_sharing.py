"""A run folder may be someone else's work, and may be handed to anyone."""

import shutil
import sys
from pathlib import Path

import pytest
import torch
import yaml

from callbacks.checkpoints import AtomicCheckpointIO
from tests.support.helpers import SMALL_DEMO, fit, read_metrics

pytestmark = pytest.mark.usefixtures("in_an_empty_folder")

DEMO = [*SMALL_DEMO, "--wandb.mode=disabled"]
RUN, MARK = Path("run"), Path("code-was-run")


@pytest.fixture
def planted(tmp_path, monkeypatch):
    """A module that leaves a mark when it is imported."""
    code = f"from lightning import Callback as Thing\nopen({str(tmp_path / MARK)!r}, 'w').close()"
    (tmp_path / "planted.py").write_text(code)
    monkeypatch.syspath_prepend(tmp_path)
    yield "planted.Thing"
    sys.modules.pop("planted", None)


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("finished")
    assert fit(*DEMO, "--run_dir", folder) == 0
    return folder


class RunsCodeWhenUnpickled:
    def __reduce__(self):
        return open, (str(MARK.absolute()), "w")


@pytest.mark.parametrize("trick", ["pickle", "hyperparameters"])
def test_a_checkpoint_runs_no_code(trick, planted, monkeypatch, capsys):
    arguments = [*DEMO, "--run_dir", RUN, "--trainer.callbacks=tests.support.helpers.InterruptAt"]
    monkeypatch.setenv("INTERRUPT_AT", "dense 1 1")
    assert fit(*arguments) == 130
    path = RUN / "checkpoints/dense/last.ckpt"
    named = {"_instantiator": planted, "_class_path": planted}
    extra = {"hyper_parameters": named, "datamodule_hyper_parameters": named}
    torch.save(torch.load(path) | (extra if trick == "hyperparameters" else {"x": RunsCodeWhenUnpickled()}), path)
    if trick == "hyperparameters":
        assert AtomicCheckpointIO().load_checkpoint(path).keys().isdisjoint(extra)
    monkeypatch.setenv("INTERRUPT_AT", "dense 1 2")
    assert fit(*arguments) == 130
    assert ("is damaged" in capsys.readouterr().err) == (trick == "pickle")
    assert not MARK.exists()


@pytest.mark.parametrize("key", ["callbacks", "strategy", "data", "copied"])
def test_a_runs_config_imports_only_our_classes(finished, planted, key, capsys):
    shutil.copytree(finished, RUN)
    config = yaml.safe_load((RUN / "config.yaml").read_text()) | {"run_dir": "other"}
    if key == "data":
        config["data"]["class_path"] = planted
    else:
        config["trainer"]["strategy" if key == "strategy" else "callbacks"] = {"class_path": planted}
    path = Path("copy.yaml") if key == "copied" else RUN / "config.yaml"
    path.write_text(yaml.safe_dump(config if key == "copied" else {k: config[k] for k in config.keys() - {"versions"}}))
    assert fit("--config", path) == fit(f"-c{path}") == 2
    assert capsys.readouterr().err.count("--trust_config") == 2
    assert not MARK.exists()
    if key == "callbacks":
        assert fit("--config", path, "--trust_config", "--trainer.fast_dev_run=true") == 0
        assert MARK.exists()


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"seed_everything": "Option 'a' is not accepted class_path 'planted.Thing'"}, "seed_everything cannot be"),
        ({"backbone": {"options": {"checkpoint_path": "extra.bin"}}}, "--trust_config"),
    ],
)
def test_nor_does_it_get_a_file_opened_in_a_roundabout_way(planted, change, words, capsys):
    Path("copy.yaml").write_text(yaml.safe_dump({"versions": {}} | change))
    assert fit("--config=copy.yaml") == 2
    assert words in capsys.readouterr().err
    assert not MARK.exists()


def test_a_copied_runs_config_stands_for_the_copy(finished, capsys):
    shutil.copytree(finished, RUN)
    assert fit("--config", RUN / "config.yaml") == 0
    assert capsys.readouterr().out.endswith("Run folder: run\n")


def test_a_callbacks_token_is_refused(capsys):
    Path("mine.yaml").write_text(
        "trainer: {callbacks: [{class_path: tests.support.helpers.InterruptAt, dict_kwargs: {token: x}}]}"
    )
    assert fit(*DEMO, "--config=mine.yaml") == 2
    assert "token would be stored" in capsys.readouterr().err


@pytest.mark.parametrize("option", ["token=hf_madeUp", "weights_only=false", "trust_remote_code=true"])
def test_options_hold_no_token_and_open_no_door(option, capsys):
    assert fit(*DEMO, f"--backbone.options.{option}") == 2
    error = capsys.readouterr().err
    assert option.partition("=")[0] in error
    assert "hf_madeUp" not in error


def test_a_new_run_starts_from_anothers_dense_stage(finished, capsys):
    assert fit(*DEMO, "--dense.from_run", finished, "--run_dir", RUN) == 0
    assert capsys.readouterr().out.count("epoch 1/2") == 1
    assert read_metrics(RUN) == read_metrics(finished)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("--seed_everything=1", "labels differ"),
        ("--dense.lr=0.1", "dense.lr was"),
        ("--data.image_size=48", "data.image_size was"),
        ("--trainer.max_steps=1", "trainer.max_steps was"),
        ("--dense.from_run=nowhere", "no finished dense stage"),
    ],
)
def test_but_not_from_one_that_was_trained_otherwise(finished, change, message, capsys):
    assert fit(*DEMO, "--dense.from_run", finished, change) == 2
    assert message in capsys.readouterr().err
    assert not Path("runs").exists()
