"""A GPU for machines that have none. The processor does the arithmetic, but every tensor obeys the device's rules.

    with pretend("cuda") as gpu:
        fit("--config=demo_qpm.yaml", "--trainer.accelerator=cuda")
    assert gpu.dtypes(training=True) == {torch.float32}

| File | Job |
|---|---|
| `placement.py` | Remembers which device a tensor is on. |
| `rules.py` | Says what a device refuses. |
| `gpu.py` | Stands between Python and each torch function, and applies the two. |
| `libraries.py` | Makes our code, Lightning, autocast and `torch.load` find the device. |
| `nccl.py` | Joins several ranks. |
| `batch_norm.py` | Stands in for the kernels of synchronised batch norm. |
"""

import os
from contextlib import ExitStack, contextmanager
from unittest.mock import patch

import torch

from tests.support.pretend_gpu import libraries, nccl
from tests.support.pretend_gpu.gpu import PretendGPU
from tests.support.pretend_gpu.rules import BrokenRuleError, Rule

__all__ = ["BrokenRuleError", "Rule", "pretend"]


@contextmanager
def pretend(kind, count=1):
    """Within it, this thread finds `count` devices of `kind`, "cuda" or "mps". Afterwards nothing is left of them.

    The first broken rule is raised at the end, even if the code under test has caught it.
    """
    gpu = PretendGPU(kind, count)
    with ExitStack() as stack:
        stack.enter_context(_keeping_global_settings())
        for each in (*libraries.patches(gpu), *nccl.patches(gpu), gpu):
            stack.enter_context(each)
        try:
            yield gpu
        finally:
            if gpu.broken:
                raise gpu.broken[0]


@contextmanager
def _keeping_global_settings():
    """On CUDA, a fit sets variables and asks for deterministic kernels for the rest of the process."""
    mode = torch.get_deterministic_debug_mode()
    try:
        with patch.dict(os.environ):
            yield
    finally:
        torch.set_deterministic_debug_mode(mode)
