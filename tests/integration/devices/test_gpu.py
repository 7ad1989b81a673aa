"""Both pipelines on CUDA, in mixed precision, and under NCCL."""

from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

import conceptlight
from tests.support.helpers import (
    INTERRUPTIBLE,
    SMALL_DEMO,
    SMALL_DOTCBM_DEMO,
    SMALL_FROZEN_DEMO,
    SMALL_GROUNDED_DEMO,
    SMALL_PARTS_DEMO,
    command,
    fit,
    read_metrics,
    run_program,
    small_demo_data,
)

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU"),
    pytest.mark.usefixtures("in_an_empty_folder"),
]
needs_two = pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
both_methods = pytest.mark.parametrize(
    ("demo", "model", "moment"),
    [
        (SMALL_DEMO, "monoqpm", "qpm 1 2"),
        (SMALL_FROZEN_DEMO, "monoqpm", "qpm 1 2"),
        (SMALL_PARTS_DEMO, "monoqpm", "qpm 1 2"),
        (SMALL_DOTCBM_DEMO, "dotcbm", "concepts 1 2"),
    ],
)

CUDA = ["--trainer.accelerator=cuda", "--trainer.devices=1", "--wandb.mode=disabled"]


def assert_the_cpu_agrees(run_dir, model):
    samples = small_demo_data().catalog.of("test")
    images = [sample.picture.open() for sample in samples]
    answers, on_gpu = (conceptlight.load(run_dir, device=device).predict(images) for device in ("cpu", "cuda"))
    assert sum(one.label != other.label for one, other in zip(answers, on_gpu, strict=True)) <= 1
    names = small_demo_data().catalog.class_names
    right = sum(answer.label == names[sample.label] for answer, sample in zip(answers, samples, strict=True))
    assert right == pytest.approx(len(samples) * read_metrics(run_dir)[f"{model}/accuracy"], abs=1.01)  # a near tie


@both_methods
@pytest.mark.parametrize("precision", ["32-true", "bf16-mixed", "16-mixed"])
def test_a_resumed_run_is_an_undisturbed_one(demo, model, moment, precision, monkeypatch):
    arguments = [
        *demo,
        *CUDA,
        f"--trainer.precision={precision}",
        INTERRUPTIBLE,
    ]
    assert fit(*arguments, "--run_dir=calm") == 0
    monkeypatch.setenv("INTERRUPT_AT", moment)
    assert fit(*arguments, "--run_dir=shaken") == 130
    monkeypatch.delenv("INTERRUPT_AT")
    assert fit(*arguments, "--run_dir=shaken") == 0
    assert read_metrics(Path("shaken")) == read_metrics(Path("calm"))
    assert_the_cpu_agrees(Path("calm"), model)


@both_methods
@pytest.mark.parametrize("devices", [1, pytest.param(2, marks=needs_two)])
def test_every_stage_runs_under_nccl(demo, model, moment, devices):
    ddp = ["--trainer.strategy=ddp", f"--trainer.devices={devices}"]
    assert "stream does not match" not in run_program(command("fit", *demo, *CUDA, *ddp, "--run_dir=run")).stderr
    assert_the_cpu_agrees(Path("run"), model)


@pytest.mark.parametrize("strategy", ["auto", "ddp"])
def test_the_grounded_dotcbm(strategy):
    run_program(command("fit", *SMALL_GROUNDED_DEMO, *CUDA, f"--trainer.strategy={strategy}", "--run_dir=run"))
    assert_the_cpu_agrees(Path("run"), "dotcbm")


@needs_two
def test_batch_norm_is_synchronised():
    still = ["--dense.lr=0", "--dense.head_lr=0", "--trainer.max_steps=3"]
    for devices in "12":
        run_program(command("fit", *SMALL_DEMO, *CUDA, *still, f"--trainer.devices={devices}", "--run_dir", devices))
    weights = (load_file(f"{run}/checkpoints/dense/weights.safetensors") for run in "12")
    torch.testing.assert_close(*weights, atol=1e-3, rtol=1e-2)


@needs_two
def test_the_overlay_takes_all_gpus():
    options = ["--config=many_gpus.yaml", "--trainer.devices=auto", "--run_dir=run"]
    assert (
        f"Devices: {torch.cuda.device_count()} x cuda"
        in run_program(command("fit", *SMALL_DEMO, *CUDA, *options)).stdout
    )
    assert_the_cpu_agrees(Path("run"), "monoqpm")


@needs_two
def test_a_sweep_gives_each_run_one_gpu():
    options = ["--trainer.devices=auto", "--seeds", 0, 1, "--out=out"]
    assert run_program(command("sweep", *SMALL_DEMO, *CUDA, *options)).stdout.count("Devices: 1 x cuda") == 2
    assert_the_cpu_agrees(Path("out/seed0-k6-m3"), "monoqpm")
