"""Many CPU processes give what one gives, whoever starts them."""

import json
import signal
import subprocess
import sys
import time
from functools import partial
from itertools import permutations

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from callbacks.wandb_logging.workspace import Curves
from conceptlight import conformal
from conceptlight.serving.model_folder import read_model
from conceptlight_pipelines.dotcbm.workspace import WORKSPACE as DOTCBM_WORKSPACE
from conceptlight_pipelines.launch import watchdog
from conceptlight_pipelines.qpm.workspace import WORKSPACE as QPM_WORKSPACE
from tests.support.helpers import (
    CHECKOUT,
    SMALL_DEMO,
    SMALL_DOTCBM_DEMO,
    assert_model_folder_reproduces_metrics,
    command,
    read_metrics,
    run_program,
    small_demo_data,
    wandb_history,
)
from tests.support.jobs import SOLVER, SPLITTER, STEP, Fault, Job, free_port, needs_linux

pytestmark = [needs_linux, pytest.mark.usefixtures("in_an_empty_folder")]

QUIET = "--wandb.mode=disabled"
DRAWN = "--report.draw=true"
BRIEF = [*SMALL_DEMO, QUIET, "--trainer.max_epochs=1", "--run_dir=run"]
# With no dropout and a norm that looks at one image, nothing but the sum of gradients involves the ranks.
NO_CHANCE = ["--backbone.options.norm_layer=groupnorm1", "--dense.dropout=0"]


def keys_named_by(workspace):
    """A curve is a pair, since it is drawn only from rows that have its axis too."""
    panels = [panel for section in workspace.sections for panel in section.panels]
    curves = {(key, panel.axis) for panel in panels if isinstance(panel, Curves) for key in panel.keys}
    return curves | {f"{panel.key}.path" for panel in panels if not isinstance(panel, Curves)}


def logged_keys(rows):
    return {key for row in rows for key in row} | {pair for row in rows for pair in permutations(row, 2)}


def test_under_lightnings_launcher_every_stage_runs_and_each_image_counts_once(tmp_path):
    assert [len(small_demo_data().catalog.of(split)) % 2 for split in ("train", "test")] == [1, 1]
    done = run_program(command("fit", *SMALL_DEMO, "--trainer.devices=2", "--trainer.strategy=ddp", DRAWN))
    (run_dir,) = (tmp_path / "runs").iterdir()
    assert_model_folder_reproduces_metrics(run_dir, small_demo_data())
    assert done.stdout.count("Devices: 2 x cpu") == done.stdout.count("Run folder") == 1
    assert "warn" not in done.stderr.lower()
    assert len(list(run_dir.glob("wandb/offline-run-*"))) == 1
    rows = wandb_history(run_dir)
    assert {key for row in rows for key in row} >= set(read_metrics(run_dir))
    lacking = {"report/parts_figure.path", "report/hierarchy_figure.path"}  # This is a plain QPM on a ResNet.
    assert keys_named_by(QPM_WORKSPACE) - logged_keys(rows) == lacking
    assert rows[-1]["trainer/global_step"] == 18 + 1 + 18  # The batch is global, so the steps are one process's.


def save_affinity(path, affinity, *others):
    np.save(path, affinity)


@torch.no_grad()
def threshold(model, score):
    scores, labels = conformal.scores(model.logits(model.calibration_features), score), model.calibration_labels
    return conformal.Calibration(scores[range(len(labels)), labels.numpy()]).threshold(alpha=0.4)


def assert_same_results(first, other):
    models = [read_model(run / "model") for run in (first, other)]
    assert torch.equal(*(model.calibration_labels for model in models))
    torch.testing.assert_close(*(model.calibration_features for model in models), atol=1e-4, rtol=1e-4)
    for score in ("thr", "aps_plain"):
        np.testing.assert_allclose(*(threshold(model, score) for model in models), atol=1e-4)
    assert read_metrics(other) == pytest.approx(read_metrics(first), abs=1e-4)


@pytest.mark.slow
def test_from_the_same_weights_one_two_and_three_processes_give_the_same_qpm(tmp_path):
    data = ["--data.held_out_per_class=6", "--data.calibration_share=0.4"]
    arguments = [*SMALL_DEMO, *NO_CHANCE, *data, QUIET, "--assign.restarts=5", "--finetune.lr=0", "--finetune.epochs=1"]
    for ranks in (1, 2, 3):
        source = ["--dense.from_run=1"] * (ranks > 1)
        spy = Fault(
            "conceptlight.qp:solve", partial(save_affinity, f"{ranks}.npy"), rank=ranks - 1, takes_arguments=True
        )
        job = Job(*arguments, *source, f"--run_dir={ranks}", ranks=ranks, faults=[spy]).succeed()
        assert "77 train, 17 calibration, 25 test" in job.output  # None divides by 2 or 3.
        assert job.output.count("epoch 1/") == 1 + (ranks == 1)
    for ranks in "23":
        np.testing.assert_allclose(np.load(f"{ranks}.npy"), np.load("1.npy"), atol=1e-5)
        first, other = (json.loads((tmp_path / run / "model/model.json").read_text()) for run in ("1", ranks))
        assert len(first["concepts"]) > len(first["inactive_value"])
        assert other["concepts"] == first["concepts"]
        assert_same_results(tmp_path / "1", tmp_path / ranks)


@pytest.mark.slow
def test_and_the_same_dotcbm_although_a_rank_gets_no_calibration_image(tmp_path):
    still = [f"--{rate}=0" for rate in ("concepts.lr", "concepts.activation_lr", "head.lr", "probe.lr")]
    arguments = [*SMALL_DOTCBM_DEMO, *still, QUIET, "--data.calibration_share=0.05", "--trainer.max_epochs=1"]
    for ranks in (1, 2, 3):
        logged = [DRAWN, "--wandb.mode=offline"] * (ranks == 2)
        job = Job(*arguments, *logged, f"--run_dir={ranks}", f"--encode.cache_dir={ranks}/cache", ranks=ranks).succeed()
        assert "77 train, 2 calibration, 47 test" in job.output
        keys = torch.cat([load_file(path)["keys"] for path in tmp_path.glob(f"{ranks}/cache/**/*.safetensors")])
        assert len(keys) == len(keys.unique(dim=0)) == 126 + 16  # The images, and the grafts
        assert_same_results(tmp_path / "1", tmp_path / str(ranks))
    assert keys_named_by(DOTCBM_WORKSPACE) <= logged_keys(wandb_history(tmp_path / "2"))


def test_three_processes_train_the_weights_that_one_does_from_batches_of_eight(tmp_path):
    plain = ["--dense.optimizer=sgd", "--dense.schedule=step", "--dense.lr=0.05", "--trainer.max_steps=3"]
    for ranks in (1, 3):
        Job(*SMALL_DEMO, *NO_CHANCE, *plain, QUIET, f"--run_dir={ranks}", ranks=ranks).succeed()
    weights = (load_file(tmp_path / run / "checkpoints/dense/weights.safetensors") for run in "13")
    torch.testing.assert_close(*weights, atol=1e-4, rtol=1e-3)


@pytest.mark.slow
def test_two_torchrun_nodes_finish_a_run(tmp_path):
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nnodes=2", "--nproc-per-node=1"]
    torchrun += ["--master-addr=127.0.0.1", f"--master-port={free_port()}"]
    program = [str(CHECKOUT / "train.py"), "fit", *BRIEF]
    (tmp_path / "elsewhere").mkdir()  # The second node does not see the run folder.
    with subprocess.Popen([*torchrun, "--node-rank=1", *program], cwd="elsewhere", stdout=subprocess.PIPE) as second:
        try:
            assert "Devices: 2 x cpu" in run_program([*torchrun, "--node-rank=0", *program]).stdout
            assert (second.communicate(timeout=60)[0], second.returncode) == (b"", 0)
        finally:
            second.terminate()
    assert list((tmp_path / "elsewhere").iterdir()) == []
    assert_model_folder_reproduces_metrics(tmp_path / "run", small_demo_data())


@pytest.mark.slow
def test_a_rank_may_stall_in_the_solver_or_the_splitter_but_not_within_a_step(tmp_path):
    (tmp_path / "impatient.yaml").write_text(
        "trainer: {strategy: {class_path: lightning.pytorch.strategies.DDPStrategy, init_args: {timeout: '0:00:05'}}}"
    )
    arguments, stall = [*BRIEF, "--config=impatient.yaml", "--assign.restarts=2"], partial(time.sleep, 7)
    control = Job(*arguments, "--run_dir=control", ranks=2, faults=[Fault(STEP, stall, call=2, rank=1)]).wait()
    assert control.statuses == [1, 1]
    assert "Timed out" in control.errors
    Job(*arguments, ranks=2, faults=[Fault(SOLVER, stall, rank=1), Fault(SPLITTER, stall)]).succeed()


def crash():
    raise ZeroDivisionError("a bug on one rank")


@pytest.mark.parametrize("place", [STEP, SOLVER])
def test_an_error_on_one_rank_ends_all_and_is_shown_once(place):
    job = Job(*BRIEF, "--assign.restarts=3", ranks=3, faults=[Fault(place, crash, rank=2)]).wait()
    assert job.statuses == [1, 1, 1]
    assert (job.errors.count("Rank 2 failed"), job.errors.count("Traceback")) == (1, 1)
    assert job.errors.strip().endswith("ZeroDivisionError: a bug on one rank")


def be_impatient():
    watchdog._SILENT_SECONDS = 3


def test_a_rank_that_is_killed_while_the_others_wait_ends_them():
    faults = [Fault(SOLVER, be_impatient), Fault(SOLVER, partial(signal.raise_signal, signal.SIGKILL), rank=1)]
    job = Job(*BRIEF, "--assign.restarts=2", ranks=2, faults=faults, slurm=True).wait()
    assert job.statuses == [1, -signal.SIGKILL]
    assert job.errors.startswith("error: Rank 1 has died")


def test_a_mistake_that_the_first_rank_finds_is_all_that_is_shown():
    job = Job(*SMALL_DEMO, "--wandb.project=team/project", ranks=2).wait()
    assert (job.statuses, job.errors.count("W&B did not start")) == ([2, 2], 1)
    assert "Traceback" not in job.errors
