"""On a GPU, a training step reads no value back. The CPU takes the same path here."""

from pathlib import Path

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from conceptlight import arrays
from conceptlight.transport import sinkhorn
from conceptlight.transport.solver import sinkhorn_without_waiting
from lightning_modules.classifier import ClassifierModule
from lightning_modules.concepts import ConceptsModule
from lightning_modules.linear import LinearModule
from tests.support.helpers import SMALL_DEMO, SMALL_DOTCBM_DEMO, fit, read_metrics

pytestmark = pytest.mark.usefixtures("in_an_empty_folder")


class Reads(TorchDispatchMode):
    """Counts the operations whose result Python waits for."""

    count = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        self.count += function.__name__.partition(".")[0] in (
            "_local_scalar_dense",
            "nonzero",
            "masked_select",
            "equal",
        )
        return function(*args, **(kwargs or {}))


@pytest.fixture
def as_on_a_gpu(monkeypatch):
    return lambda: monkeypatch.setattr(arrays, "is_on_host", lambda tensor: False)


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


def test_neither_pass_reads_a_value():
    given = inputs()
    with Reads() as reads:
        sinkhorn_without_waiting(*given, 0.1, 20).plan.sum().backward()
    assert reads.count == 0


@pytest.mark.parametrize("demo", [SMALL_DEMO, SMALL_DOTCBM_DEMO])
def test_no_step_reads_a_value_and_the_results_stay(demo, as_on_a_gpu, monkeypatch):
    reads = Reads()
    for kind in (ClassifierModule, ConceptsModule, LinearModule):

        def counted(module, batch, *, step=kind.training_step):
            with reads:
                return step(module, batch)

        monkeypatch.setattr(kind, "training_step", counted)
    arguments = [*demo, "--wandb.mode=disabled", "--trainer.max_epochs=1"]
    assert fit(*arguments, "--run_dir=host") == 0
    assert reads.count > 0
    reads.count = 0
    as_on_a_gpu()
    assert fit(*arguments, "--run_dir=device") == 0
    assert reads.count == 0
    assert read_metrics(Path("device")) == pytest.approx(read_metrics(Path("host")), abs=1e-4)


def test_a_late_check_still_names_the_step_that_diverged(as_on_a_gpu, capsys):
    arguments = [*SMALL_DEMO, "--wandb.mode=disabled", "--dense.lr=1e30"]
    assert fit(*arguments, "--run_dir=host") == 2
    expected = capsys.readouterr().err
    as_on_a_gpu()
    assert fit(*arguments, "--run_dir=device") == 2
    assert capsys.readouterr().err.splitlines()[-1] == expected.splitlines()[-1]
    assert "diverged: the loss is" in expected


def test_too_few_fixed_iterations_are_told_once(as_on_a_gpu, capsys):
    as_on_a_gpu()
    assert fit(*SMALL_DOTCBM_DEMO, "--wandb.mode=disabled", "--bottleneck.gpu_iterations=1", "--run_dir=run") == 0
    assert "".join(capsys.readouterr()).count("Raise bottleneck.gpu_iterations") == 1
