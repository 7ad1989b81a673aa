"""The pretend GPU is worth what it catches. Each fault here is planted in a real fit, and is harmless on a CPU."""

import os
from contextlib import suppress

import numpy as np
import pytest
import torch
import torch.distributed as dist
from lightning import Callback
from lightning.pytorch.accelerators import CUDAAccelerator
from torch.nn import functional
from torch.utils.data import DataLoader

from tests.support.helpers import fit
from tests.support.jobs import Job, needs_linux
from tests.support.pretend_gpu import BrokenRuleError, Rule, pretend
from tests.support.pretend_gpu.fits import METHODS, as_one_of_two_gpus, on

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("in_an_empty_folder")]


class ForgetfulBackward(torch.autograd.Function):
    @staticmethod
    def forward(context, weight):
        context.save_for_backward(weight)
        return weight.sum()

    @staticmethod
    def backward(context, gradient):
        return gradient * torch.ones(context.saved_tensors[0].shape)


def add_to_a_cpu_total(weight):
    total = torch.zeros(())
    total += weight.sum()


def hide_the_error(weight):
    with suppress(RuntimeError):
        weight.detach().numpy()


def use_it_in_a_worker(weight):
    device = weight.device
    list(DataLoader([0], collate_fn=lambda batch: torch.tensor(batch, device=device).tolist(), num_workers=1))


def take_bce_under_autocast(weight):
    with torch.autocast(weight.device.type):
        functional.binary_cross_entropy(weight.sigmoid(), torch.ones_like(weight))


def take_another_ranks_tensor(weight):
    dist.broadcast_object_list(box := [weight.detach()])
    return box[0] + weight


FAULTS = {
    "a new tensor on the CPU": ("cuda", Rule.MIXED_DEVICES, lambda weight: weight * torch.ones(weight.shape)),
    "a total on the CPU": ("mps", Rule.MIXED_DEVICES, add_to_a_cpu_total),
    "indices into the CPU": ("cuda", Rule.MIXED_DEVICES, lambda weight: torch.ones(2)[weight.flatten()[:2].argsort()]),
    "a handwritten backward": ("cuda", Rule.MIXED_DEVICES, lambda weight: ForgetfulBackward.apply(weight).backward()),
    "numpy": ("cuda", Rule.NUMPY, lambda weight: np.asarray(weight.detach())),
    "a hidden error": ("mps", Rule.NUMPY, hide_the_error),
    "a generator": ("cuda", Rule.CPU_GENERATOR, lambda weight: weight.clone().normal_(generator=torch.Generator())),
    "a worker": ("cuda", Rule.FORKED_WORKER, use_it_in_a_worker),
    "float64": ("mps", Rule.FLOAT64_ON_MPS, lambda weight: weight.double()),
    "non_blocking": ("mps", Rule.BACKGROUND_COPY_ON_MPS, lambda weight: weight.to(weight.device, non_blocking=True)),
    "bce": ("cuda", Rule.UNSAFE_AUTOCAST, take_bce_under_autocast),
    "a second GPU": ("cuda", Rule.NO_SUCH_DEVICE, lambda weight: weight.to("cuda:1") if weight.is_cuda else weight),
}
FAULTS_OF_RANKS = {
    "a count on the CPU": ("cuda", Rule.NCCL_DEVICE, lambda weight: dist.all_reduce(torch.ones(1))),
    "every other weight": ("cuda", Rule.NCCL_DENSE, lambda weight: dist.broadcast(weight.detach()[::2], src=0)),
    "a pickled tensor": ("cuda", Rule.MIXED_DEVICES, take_another_ranks_tensor),
}


class Planted(Callback):
    """At the first step, does to the model's first weight what the fault of this name does."""

    def __init__(self, fault: str):
        self.fault = fault

    def on_train_batch_start(self, trainer, module, batch, batch_idx):
        if trainer.global_step == 0:
            (FAULTS | FAULTS_OF_RANKS)[self.fault][2](next(module.parameters()))


def planted(fault):
    callback = [f"--trainer.callbacks={__name__}.Planted", f"--trainer.callbacks.fault={fault}"]
    return [*METHODS["qpm"], *callback]


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_fails_the_fit(fault):
    kind, rule, action = FAULTS[fault]
    action(torch.ones(3, 3, requires_grad=True))
    with pytest.raises(BrokenRuleError, match=rule.name), pretend(kind):
        fit(*planted(fault), *on(kind))


@needs_linux
@pytest.mark.parametrize("fault", FAULTS_OF_RANKS)
def test_a_fault_fails_two_ranks(fault):
    job = Job(*planted(fault), *on("cuda"), ranks=2, program=as_one_of_two_gpus).wait()
    assert 0 not in job.statuses
    assert f"BrokenRuleError: {FAULTS_OF_RANKS[fault][1].name} " in job.errors


def test_switching_off_the_cpus_autocast_does_not_reach_the_gpu():
    with pretend("cuda"), torch.autocast("cuda", torch.bfloat16):
        matrices = torch.ones(2, 2), torch.ones(2, 2, device="cuda")
        assert [(matrix @ matrix).dtype for matrix in matrices] == [torch.float32, torch.bfloat16]
        with torch.autocast("cpu", enabled=False):
            assert (matrices[1] @ matrices[1]).dtype == torch.bfloat16


def test_what_a_gpu_allows_is_allowed():
    with pretend("cuda"):
        values, host = torch.arange(4.0, device="cuda"), torch.zeros(2)
        host.copy_(values[torch.tensor([3, 1])] * torch.tensor(2.0))
        values[:2] = host
        assert (values.device, host.device) == (torch.device("cuda:0"), torch.device("cpu"))
        assert values.cpu().numpy().tolist() == [6, 2, 2, 3]


def test_nothing_is_left_of_it_even_after_a_failure():
    def state():
        found = torch.cuda.is_available(), CUDAAccelerator.is_available(), dist.all_reduce, dict(os.environ)
        return *found, torch.get_deterministic_debug_mode(), torch.overrides.has_torch_function((torch.ones(1),))

    before = state()
    with pytest.raises(BrokenRuleError), pretend("cuda"):
        fit(*planted("numpy"), *on("cuda"))
    assert state() == before
