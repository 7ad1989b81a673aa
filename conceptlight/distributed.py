"""What the stages need of `torch.distributed`. Without a process group, each function acts for one process."""

from collections.abc import Callable
from typing import Any, TypeVar

import torch.distributed as dist
from torch import nn

T = TypeVar("T")


class FirstRankError(Exception):
    """Rank 0 has failed at work that this rank waited for, and it reports why."""


def _active() -> bool:
    return dist.is_available() and dist.is_initialized()


def rank() -> int:
    return dist.get_rank() if _active() else 0


def world_size() -> int:
    return dist.get_world_size() if _active() else 1


def share(n_items: int) -> range:
    """This rank's run of `n_items`. In rank order the runs hold every item exactly once; some may be empty."""
    return range(n_items * rank() // world_size(), n_items * (rank() + 1) // world_size())


def gather(value: T) -> list[T]:
    """Every rank's `value`, in rank order, on every rank."""
    if not _active():
        return [value]
    values: list[Any] = [None] * world_size()
    dist.all_gather_object(values, value)
    return values


def on_first_rank(work: Callable[[], T]) -> T:
    """Do `work` on rank 0 alone. The other ranks wait, and receive its result or raise `FirstRankError`."""
    if not _active():
        return work()
    box: list[Any] = [False, None]
    try:
        if rank() == 0:
            box = [True, work()]
    except Exception:
        dist.broadcast_object_list(box)
        raise
    dist.broadcast_object_list(box)
    succeeded, result = box
    if not succeeded:
        raise FirstRankError
    return result


def adopt_first_ranks_buffers(model: nn.Module) -> None:
    """DDP leaves each rank its own batch-norm statistics after a step, but rank 0's are the ones that are saved."""
    if _active():
        for buffer in model.buffers():
            dist.broadcast(buffer, src=0)
