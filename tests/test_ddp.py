"""Two CPU processes, started by Lightning's own launcher."""

import json
import shutil
import subprocess

import torch
from safetensors.torch import load_file

from tests.helpers import (
    SMALL_DEMO,
    assert_model_folder_reproduces_metrics,
    command,
    fit,
    read_metrics,
    run_program,
    small_demo_data,
    wandb_history,
)

TWO_PROCESSES = ["--trainer.devices", "2", "--trainer.strategy", "ddp"]


def test_every_stage_runs_and_each_image_counts_once(tmp_path):
    assert [len(small_demo_data().catalog.of(split)) % 2 for split in ("train", "test")] == [1, 1]
    done = run_program(command("fit", *SMALL_DEMO, *TWO_PROCESSES), cwd=tmp_path)
    (run_dir,) = (tmp_path / "runs").iterdir()
    assert_model_folder_reproduces_metrics(run_dir, small_demo_data())
    assert done.stdout.count("Devices: 2 x cpu") == done.stdout.count("Run folder") == 1
    assert "warn" not in done.stderr.lower()
    assert len(list(run_dir.glob("wandb/offline-run-*"))) == 1
    rows = wandb_history(run_dir)
    assert {key for row in rows for key in row} >= set(read_metrics(run_dir))
    assert rows[-1]["trainer/global_step"] == 18 + 1 + 18  # The batch is global, so the steps are one process's.


def test_from_one_dense_model_two_processes_choose_what_one_does(tmp_path):
    arguments = [*SMALL_DEMO, "--wandb.mode=disabled"]
    assert fit(*arguments, "--run_dir", tmp_path / "one") == 0
    shutil.copytree(tmp_path / "one", tmp_path / "two", ignore=shutil.ignore_patterns("assign", "model"))
    state = json.loads((tmp_path / "two" / "state.json").read_text())
    state["stages"] = {"dense": state["stages"]["dense"]}
    (tmp_path / "two" / "state.json").write_text(json.dumps(state))

    done = run_program(command("fit", *arguments, *TWO_PROCESSES, "--run_dir", tmp_path / "two"))

    assert done.stdout.count("done before") == 1
    torch.testing.assert_close(
        *(load_file(tmp_path / run / "checkpoints/assign/head.safetensors") for run in ("one", "two")),
        atol=1e-5,
        rtol=1e-4,
    )


def test_two_processes_train_the_weights_that_one_does(tmp_path):
    """With no dropout and a norm that looks at one image, nothing but the sum of gradients involves the ranks."""
    exact = [
        "--backbone.options.norm_layer=groupnorm1",
        "--dense.dropout=0",
        "--dense.optimizer=sgd",
        "--trainer.max_steps=3",
    ]
    arguments = [*SMALL_DEMO, *exact, "--dense.schedule=step", "--dense.lr=0.05", "--wandb.mode=disabled"]
    assert fit(*arguments, "--run_dir", tmp_path / "one") == 0
    run_program(command("fit", *arguments, *TWO_PROCESSES, "--run_dir", tmp_path / "two"))
    weights = (load_file(tmp_path / run / "checkpoints/dense/weights.safetensors") for run in ("one", "two"))
    torch.testing.assert_close(*weights, atol=1e-4, rtol=1e-3)


def test_an_error_on_the_first_rank_is_all_that_is_shown(tmp_path):
    arguments = command("fit", *SMALL_DEMO, *TWO_PROCESSES, "--wandb.project=team/project")
    done = subprocess.run(arguments, cwd=tmp_path, capture_output=True, text=True, timeout=600)
    assert (done.returncode, done.stderr.count("W&B did not start")) == (2, 1)
    assert "Traceback" not in done.stderr
