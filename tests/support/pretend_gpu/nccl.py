"""Several pretend GPUs, one a process. Gloo carries the data, once it has passed NCCL's rules."""

from types import SimpleNamespace
from unittest.mock import patch

import torch
import torch.distributed as dist
from lightning.pytorch.strategies import DDPStrategy

from tests.support.pretend_gpu import rules
from tests.support.pretend_gpu.placement import tensors_in

_COLLECTIVES = (
    *("all_gather", "all_gather_into_tensor", "all_reduce", "all_to_all", "broadcast"),
    *("gather", "reduce", "reduce_scatter", "scatter"),
)


def patches(gpu):
    if gpu.kind != "cuda":
        return
    connect = dist.init_process_group
    yield patch.object(dist, "init_process_group", lambda backend, device_id=None, **rest: connect("gloo", **rest))
    for name in _COLLECTIVES:
        yield patch.object(dist, name, _checked(gpu, name, getattr(dist, name)))
    # Given a device's number, Lightning and DDP open CUDA streams.
    yield patch.object(DDPStrategy, "determine_ddp_device_ids", lambda strategy: None)
    yield patch.object(torch.nn.modules.batchnorm, "sync_batch_norm", SimpleNamespace(apply=_synchronised_batch_norm))


def _checked(gpu, name, collective):
    def checked(*args, **options):
        for tensor in tensors_in([args, list(options.values())]):
            gpu.enforce(rules.of_collective(tensor, gpu.current), name)
        return collective(*args, **options)

    return checked


class _SumOverRanks(torch.autograd.Function):
    @staticmethod
    def forward(context, values):
        dist.all_reduce(total := values.clone())
        context.save_for_backward(total)  # It tells the backward pass its device.
        return total

    @staticmethod
    def backward(context, gradient):
        dist.all_reduce(total := gradient.clone(memory_format=torch.contiguous_format))
        return total


def _synchronised_batch_norm(inputs, weight, bias, running_mean, running_var, eps, momentum, *_):
    """Batch norm over the images of all ranks, written out, because torch has these kernels only for GPUs."""
    values = inputs.float().movedim(1, -1)
    rows = values.flatten(0, -2)
    sums = _SumOverRanks.apply(torch.stack([torch.ones_like(rows), rows, rows.square()]).sum(dim=1))
    count, mean = sums[0], sums[1] / sums[0]
    variance = (sums[2] / count - mean.square()).clamp_min(0)
    if running_mean is not None:
        with torch.no_grad():
            running_mean.lerp_(mean, momentum)
            running_var.lerp_(variance * count / (count - 1), momentum)
    normalised = (values - mean) * (variance + eps).rsqrt()
    return (normalised if weight is None else normalised * weight + bias).movedim(-1, 1).to(inputs.dtype)
