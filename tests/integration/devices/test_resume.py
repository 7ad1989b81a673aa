"""A job is stopped for real, and the same command ends with the metrics of an undisturbed one."""

import os
import random
import re
import resource
import signal
import time
from functools import cache, partial
from pathlib import Path

import numpy as np
import pytest
import torch
from lightning import Callback

from tests.support.helpers import (
    SMALL_DEMO,
    SMALL_DOTCBM_DEMO,
    SMALL_FROZEN_DEMO,
    assert_model_folder_reproduces_metrics,
    read_metrics,
    small_demo_data,
)
from tests.support.jobs import SOLVER, SPLITTER, STEP, Fault, Job, needs_linux, signal_and_hang, wait_until

pytestmark = [needs_linux, pytest.mark.usefixtures("in_an_empty_folder")]

QPM = (*SMALL_DEMO, "--wandb.mode=disabled", "--dense.epochs=3", "--data.validation_share=0.2")
DOTCBM = (*SMALL_DOTCBM_DEMO, "--wandb.mode=disabled", "--bottleneck.dropout=0.1", "--keypoints.images=5")
FROZEN = (*SMALL_FROZEN_DEMO, "--wandb.mode=disabled", "--finetune.optimizer=schedule_free", "--finetune.epochs=4")
RUN = Path("run")
HERE = (f"--run_dir={RUN}",)
STEPS = 7  # in an epoch of QPM
DIE = partial(signal.raise_signal, signal.SIGKILL)


@pytest.fixture(scope="module")
def calm(tmp_path_factory):
    @cache
    def metrics_and_seconds(arguments, ranks=1):
        folder = tmp_path_factory.mktemp("calm")
        job = Job(*arguments, "--run_dir", folder, ranks=ranks)
        wait_until((folder / "state.json").exists)
        started = time.monotonic()
        job.succeed()
        return read_metrics(folder), time.monotonic() - started

    return metrics_and_seconds


@pytest.mark.parametrize(
    ("arguments", "ranks"),
    [
        (QPM, 1),
        (DOTCBM, 1),
        *(pytest.param(*each, marks=pytest.mark.slow) for each in ((QPM, 3), (DOTCBM, 2), (FROZEN, 2))),
    ],
)
@pytest.mark.slow
def test_sigkill_at_random_moments(calm, arguments, ranks):
    """`benchmarks/kills.py` does this twenty times."""
    expected, seconds = calm(arguments, ranks)
    rng, statuses = random.Random(ranks), []
    for _ in range(2):
        (RUN / "config.yaml").unlink(missing_ok=True)
        job = Job(*arguments, *HERE, ranks=ranks)
        wait_until(lambda: (RUN / "config.yaml").exists() or (RUN / "metrics.json").exists())
        time.sleep(rng.uniform(0.1, 0.35) * seconds)
        job.kill()
        statuses += job.wait().statuses
    assert -signal.SIGKILL in statuses
    Job(*arguments, *HERE, ranks=ranks).succeed()
    assert read_metrics(RUN) == expected
    assert list(RUN.rglob("*.tmp")) == []


@pytest.mark.slow
def test_with_another_number_of_devices_the_schedule_goes_on(tmp_path):
    def rates_until_death(ranks, steps):
        Job(*QPM, "--run_dir", folder, ranks=ranks, faults=[Fault(STEP, DIE, call=steps)]).wait()
        checkpoint = torch.load(folder / "checkpoints/dense/last.ckpt", weights_only=True)
        return checkpoint["global_step"], checkpoint["lr_schedulers"]

    folder = tmp_path / "steady"
    expected = rates_until_death(1, 2 * STEPS + 1)
    folder = RUN
    assert rates_until_death(3, STEPS + 1)[0] == STEPS
    assert rates_until_death(2, STEPS + 1) == expected
    Job(*QPM, *HERE).succeed()


@pytest.mark.parametrize("ranks", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_sigterm_and_ctrl_c_each_leave_one_line(calm, ranks):
    for number, words in {signal.SIGTERM: "Stopped by SIGTERM", signal.SIGINT: "Interrupted"}.items():
        fault = Fault(STEP, signal_and_hang(number), call=STEPS + 2, rank=ranks - 1)
        job = Job(*QPM, *HERE, "--data.num_workers=1", ranks=ranks, faults=[fault]).wait()
        assert (job.statuses, job.errors) == ([128 + number] * ranks, "")
        assert job.output.endswith(f"\n{words}. The same command goes on from the last finished epoch in run\n")
        assert job.output.count("epoch ") == 2
    Job(*QPM, *HERE, ranks=ranks).succeed()
    assert read_metrics(RUN) == calm(QPM, ranks)[0]


IN_EVERY_STAGE = {
    QPM: [(STEP, STEPS + 2), (SOLVER, 0), (STEP, 2), (SPLITTER, 1)],
    DOTCBM: [
        ("conceptlight.encoders.cache:FeatureCache.add", 1),
        ("conceptlight.models.probe:_Fits.layers", 1),
        ("lightning_modules.dotcbm:DOTCBMModule.objective", 10),
        ("conceptlight_pipelines.storing:write_model", 0),
        ("conceptlight.report.plots:save", 0),
    ],
}


@pytest.mark.parametrize(("arguments", "ranks"), [(QPM, 1), pytest.param(QPM, 2, marks=pytest.mark.slow), (DOTCBM, 1)])
def test_slurms_signal_requeues_the_job_in_every_stage(calm, arguments, ranks, tmp_path, monkeypatch):
    expected = calm(arguments, ranks)[0]
    (tmp_path / "scontrol").write_text('#!/bin/sh\necho "$@" >> calls\n')
    (tmp_path / "scontrol").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("CONCEPTLIGHT_CACHE", str(tmp_path / "cache"))
    stages = []
    for place, call in IN_EVERY_STAGE[arguments]:
        fault = Fault(place, signal_and_hang(signal.SIGUSR1), call)
        job = Job(*arguments, *HERE, ranks=ranks, faults=[fault], slurm=True).wait()
        assert (job.output.count("Job 4711 is requeued"), job.errors) == (1, "")
        stages.append(int(re.findall(r"\[(\d)/\d]", job.output)[-1]))
    assert stages == ([1, 2, 3, 3] if arguments == QPM else [1, 2, 3, 4, 5])
    assert (tmp_path / "calls").read_text() == "requeue 4711\n" * len(stages)
    Job(*arguments, *HERE, ranks=ranks, slurm=True).succeed()
    assert read_metrics(RUN) == expected


def test_a_full_disk_leaves_the_last_good_checkpoint(calm):
    fill_disk = partial(resource.setrlimit, resource.RLIMIT_FSIZE, (20_000, 20_000))
    job = Job(*QPM, *HERE, faults=[Fault(STEP, fill_disk, call=STEPS + 2)]).wait()
    assert job.statuses == [2]
    assert job.errors.startswith("error: Cannot write ")
    assert [path.name for path in (RUN / "checkpoints/dense").iterdir()] == ["last.ckpt"]
    assert "epoch 1/3" not in Job(*QPM, *HERE).succeed().output
    assert read_metrics(RUN) == calm(QPM)[0]


def test_a_kill_within_a_write_leaves_the_last_good_checkpoint(calm):
    def checkpoints():
        return sorted(path.suffix for path in (RUN / "checkpoints/dense").iterdir())

    Job(*QPM, *HERE, faults=[Fault(STEP, Fault("os:fsync", DIE).plant, call=STEPS + 2)]).wait()
    assert checkpoints() == [".ckpt", ".tmp"]
    assert "epoch 1/3" not in Job(*QPM, *HERE).succeed().output
    assert (read_metrics(RUN), checkpoints()) == (calm(QPM)[0], [".safetensors"])


@pytest.mark.parametrize("damage", [lambda data: data[: len(data) // 2], lambda data: data[:-9000] + bytes(9000)])
def test_a_damaged_checkpoint_gives_way_to_the_one_before(calm, damage):
    Job(*QPM, *HERE, faults=[Fault(STEP, DIE, call=2 * STEPS + 2)]).wait()
    last = RUN / "checkpoints/dense/last.ckpt"
    last.write_bytes(damage(last.read_bytes()))
    job = Job(*QPM, *HERE).succeed()
    assert "last.ckpt is damaged" in job.errors
    assert ["epoch 1/3" in job.output, "epoch 2/3" in job.output] == [False, True]
    assert read_metrics(RUN) == calm(QPM)[0]


@pytest.mark.slow
def test_weights_that_a_users_callback_swaps_in_are_the_ones_calibrated_also_after_a_kill(calm):
    averaging = ("--trainer.callbacks=lightning.pytorch.callbacks.EMAWeightAveraging", "--trainer.callbacks.decay=0.8")
    arguments = (*QPM, *averaging, "--split.every_n_epochs=0")
    assert Job(*arguments, *HERE, faults=[Fault(SPLITTER, DIE)]).wait().statuses == [-signal.SIGKILL]
    Job(*arguments, *HERE).succeed()
    assert read_metrics(RUN) == calm(arguments)[0]
    assert_model_folder_reproduces_metrics(RUN, small_demo_data())


class StoresNumPy(Callback):
    def state_dict(self):
        return {"best": np.float64(1)}


def test_a_callback_that_would_make_the_checkpoints_unloadable_is_refused():
    job = Job(*QPM, "--trainer.callbacks=tests.integration.devices.test_resume.StoresNumPy").wait()
    assert re.match("error: A checkpoint would hold numpy.*trainer.callbacks", job.errors)


def spoil(module, loss, *others):
    loss.detach().fill_(float("nan"))


@pytest.mark.parametrize("ranks", [1, 2])
def test_a_nan_loss_stops_the_run_and_names_the_step(ranks):
    fault = Fault(STEP, spoil, call=STEPS + 2, rank=ranks - 1, takes_arguments=True)
    job = Job(*QPM, *HERE, ranks=ranks, faults=[fault]).wait()
    assert job.statuses == [2] * ranks
    assert job.errors.startswith("error: Training has diverged: the loss is nan at step 10 of stage dense, in epoch 2.")
    assert not (RUN / "metrics.json").exists()


def hang():
    Path("hanging").touch()
    time.sleep(600)


def test_a_live_job_keeps_others_out_and_a_dead_one_does_not_although_its_workers_linger():
    first = Job(*QPM, *HERE, "--data.num_workers=1", faults=[Fault(STEP, hang, call=2)])
    try:
        wait_until(Path("hanging").exists)
        assert "Another job is writing to run" in Job(*QPM, *HERE).wait().errors
        os.killpg(first.processes[0].pid, signal.SIGSTOP)  # So the worker cannot notice its parent's death.
        first.processes[0].kill()
        first.wait()
        Job(*QPM, *HERE).succeed()
    finally:
        first.kill()
