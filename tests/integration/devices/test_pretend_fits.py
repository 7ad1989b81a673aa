"""Every method trains on a pretend GPU: alone, after an interruption, and on two ranks."""

from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from tests.support.helpers import INTERRUPTIBLE, fit, read_metrics
from tests.support.jobs import Job, needs_linux
from tests.support.pretend_gpu import pretend
from tests.support.pretend_gpu.fits import METHODS, as_one_of_two_gpus, on

pytestmark = pytest.mark.usefixtures("in_an_empty_folder")

SECOND_EPOCH = {"qpm": "qpm 1 1", "frozen": "qpm 1 1", "parts": "qpm 1 1", "dotcbm": "concepts 1 1"}


@pytest.fixture(autouse=True)
def _make_the_encoder_run(tmp_path, monkeypatch):
    monkeypatch.setenv("CONCEPTLIGHT_CACHE", str(tmp_path / "cache"))


def fit_in_two_goes(method, arguments, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("INTERRUPT_AT", SECOND_EPOCH[method])
        assert fit(*arguments, INTERRUPTIBLE, "--run_dir=shaken") == 130
    assert fit(*arguments, INTERRUPTIBLE, "--run_dir=shaken") == 0
    return read_metrics(Path("shaken"))


@pytest.mark.parametrize("method", METHODS)
def test_cuda_trains_in_bf16_evaluates_in_fp32_and_resumes_exactly(method, monkeypatch):
    arguments = [*METHODS[method], *on("cuda"), "--trainer.max_epochs=2"]
    with pretend("cuda") as gpu:
        assert fit(*arguments, "--run_dir=calm") == 0
        assert fit_in_two_goes(method, arguments, monkeypatch) == read_metrics(Path("calm"))
    assert torch.bfloat16 in gpu.dtypes(training=True)
    assert gpu.dtypes(training=False) == {torch.float32}


@pytest.mark.parametrize("method", METHODS)
def test_a_resumed_run_on_mps_gives_what_the_cpu_gives(method, monkeypatch):
    # Without clipping, the CPU alone would use the fused AdamW, which rounds otherwise.
    arguments = [*METHODS[method], "--trainer.max_epochs=2", "--trainer.gradient_clip_val=1"]
    with pretend("mps") as gpu:
        found = fit_in_two_goes(method, [*arguments, *on("mps")], monkeypatch)
    assert gpu.dtypes(training=True) == gpu.dtypes(training=False) == {torch.float32}
    assert fit(*arguments, "--run_dir=cpu") == 0
    assert found == pytest.approx(read_metrics(Path("cpu")), abs=1e-4)


@pytest.mark.parametrize(
    ("kind", "method", "settings", "dtype"),
    [
        ("cuda", "qpm", ["--trainer.precision=16-mixed", "--trainer.gradient_clip_val=1"], torch.float16),
        ("mps", "frozen", ["--encode.cache=false", "--dense.optimizer=schedule_free"], torch.float32),
        ("cuda", "dotcbm", ["--encode.cache=false", "--bottleneck.transport=false"], torch.bfloat16),
    ],
)
def test_settings_that_take_other_paths(kind, method, settings, dtype):
    with pretend(kind) as gpu:
        assert fit(*METHODS[method], *on(kind), *settings) == 0
    assert dtype in gpu.dtypes(training=True)


@needs_linux
@pytest.mark.parametrize("method", METHODS)
def test_each_of_two_ranks_trains_on_its_own_gpu(method):
    arguments = [*METHODS[method], *on("cuda"), "--run_dir=run"]
    Job(*arguments, ranks=2, program=as_one_of_two_gpus).succeed()
    assert Path("trained on GPU 0 in torch.bfloat16").exists()
    assert Path("trained on GPU 1 in torch.bfloat16").exists()
    assert read_metrics(Path("run"))


@needs_linux
def test_with_batch_norm_two_gpus_train_the_weights_that_one_cpu_does():
    plain = ["--dense.optimizer=sgd", "--dense.schedule=step", "--dense.lr=0.05", "--dense.dropout=0"]
    arguments = [*METHODS["qpm"], *plain]
    Job(*arguments, "--trainer.accelerator=cuda", "--run_dir=2", ranks=2, program=as_one_of_two_gpus).succeed()
    assert fit(*arguments, "--run_dir=1") == 0
    weights = (load_file(f"{run}/checkpoints/dense/weights.safetensors") for run in "12")
    torch.testing.assert_close(*weights, atol=1e-4, rtol=1e-3)
