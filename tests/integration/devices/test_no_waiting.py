"""On a GPU, a training step reads no value back, since that would make the host wait."""

import pytest
import torch
from lightning import Callback

from conceptlight.transport import sinkhorn
from conceptlight.transport.solver import sinkhorn_without_waiting
from tests.support.helpers import fit
from tests.support.pretend_gpu import pretend
from tests.support.pretend_gpu.fits import METHODS

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("in_an_empty_folder")]

CUDA = "--trainer.accelerator=cuda"


def inputs():
    generator = torch.Generator().manual_seed(0)
    cost = torch.rand(4, 9, 7, generator=generator) * torch.tensor([0.1, 1, 1.5, 2])[:, None, None]
    priors = torch.rand(4, 9, generator=generator).softmax(dim=1), torch.rand(7, generator=generator).softmax(dim=0)
    return cost.requires_grad_(), *priors


def test_all_rounds_give_the_plan_and_gradient_of_stopping_early():
    results = []
    for solve in (sinkhorn, lambda *given: sinkhorn_without_waiting(*given, 400)):
        cost, *priors = inputs()
        found = solve(cost, *priors, 0.1)
        results.append((found.plan, found.marginal_error, *torch.autograd.grad(found.plan.square().sum(), cost)))
    torch.testing.assert_close(*results, atol=1e-6, rtol=1e-5)


def test_neither_pass_reads_a_value_unless_it_may_stop_early():
    with pretend("cuda") as gpu:
        given = [tensor.cuda() for tensor in inputs()]
        sinkhorn_without_waiting(*given, 0.1, 20).plan.sum().backward()
        assert gpu.reads == []
        sinkhorn(*given, 0.1)
        assert gpu.reads != []


class ReadsOfEachStep(Callback):
    """Adds to `steps` what `gpu` has read in the forward and backward passes. The test sets both."""

    gpu = steps = None

    def on_train_batch_start(self, trainer, module, batch, batch_idx):
        self.gpu.reads.clear()

    def on_after_backward(self, trainer, module):
        self.steps.append(list(self.gpu.reads))


@pytest.mark.parametrize("method", METHODS)
def test_no_step_reads_a_value(method, monkeypatch):
    with pretend("cuda") as gpu:
        monkeypatch.setattr(ReadsOfEachStep, "gpu", gpu)
        monkeypatch.setattr(ReadsOfEachStep, "steps", steps := [])
        assert fit(*METHODS[method], CUDA, f"--trainer.callbacks={__name__}.ReadsOfEachStep") == 0
    assert len(steps) >= 4
    assert not any(steps)


def test_a_late_check_still_names_the_step_that_diverged(capsys):
    arguments = [*METHODS["qpm"], "--trainer.limit_train_batches=1.0", "--dense.lr=1e30"]
    assert fit(*arguments, "--run_dir=host") == 2
    expected = capsys.readouterr().err
    with pretend("cuda"):
        assert fit(*arguments, CUDA, "--run_dir=device") == 2
    assert capsys.readouterr().err.splitlines()[-1] == expected.splitlines()[-1]
    assert "diverged: the loss is" in expected


def test_too_few_fixed_iterations_are_told_once(capsys):
    with pretend("cuda"):
        assert fit(*METHODS["dotcbm"], CUDA, "--trainer.max_epochs=2", "--bottleneck.gpu_iterations=1") == 0
    assert "".join(capsys.readouterr()).count("Raise bottleneck.gpu_iterations") == 1
