"""Several pretend GPUs, one a process. Gloo carries the data, once it has passed NCCL's rules."""

from unittest.mock import patch

import torch
import torch.distributed as dist
from lightning.pytorch.strategies import DDPStrategy

from tests.support.pretend_gpu import batch_norm, rules
from tests.support.pretend_gpu.placement import tensors_in

_COLLECTIVES = (
    *("all_gather", "all_gather_into_tensor", "all_gather_single", "all_reduce", "all_to_all", "broadcast"),
    *("gather", "reduce", "reduce_scatter", "scatter"),
)


def patches(gpu):
    if gpu.kind != "cuda":
        return
    connect = dist.init_process_group
    yield patch.object(dist, "init_process_group", lambda backend, device_id=None, **rest: connect("gloo", **rest))
    for name in filter(vars(dist).__contains__, _COLLECTIVES):
        yield patch.object(dist, name, _checked(gpu, name, getattr(dist, name)))
    # Given a device's number, Lightning and DDP open CUDA streams.
    yield patch.object(DDPStrategy, "determine_ddp_device_ids", lambda strategy: None)
    yield patch.multiple(torch, **batch_norm.KERNELS)


def _checked(gpu, name, collective):
    def checked(*args, **options):
        for tensor in tensors_in([args, list(options.values())]):
            gpu.enforce(rules.of_collective(tensor, gpu.current), name)
        return collective(*args, **options)

    return checked
