"""What the stages need of `torch.distributed`. Without a process group, each function acts for one process.

A collective times out if one rank comes late. So ranks first meet at a counter in the group's store, where they can
wait for any length of time. That a rank has died is for the program's watchdog to notice.
"""

import secrets
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import islice
from typing import Any, TypeVar

import torch.distributed as dist
from torch import Tensor, nn

T = TypeVar("T")
R = TypeVar("R")

_LONGEST_PAUSE_SECONDS = 0.1

_store: ContextVar["dist.Store | None"] = ContextVar("store", default=None)
_is_dealing = ContextVar("is_dealing", default=False)
_is_alone = ContextVar("is_alone", default=False)


def _active() -> bool:
    return dist.is_available() and dist.is_initialized() and not _is_alone.get()


@contextmanager
def alone(is_alone: bool) -> Iterator[None]:
    """Within it, this process acts for itself although it belongs to a group."""
    token = _is_alone.set(is_alone)
    try:
        yield
    finally:
        _is_alone.reset(token)


def rank() -> int:
    return dist.get_rank() if _active() else 0


def world_size() -> int:
    return dist.get_world_size() if _active() else 1


def share(n_items: int) -> range:
    """This rank's run of `n_items`. In rank order the runs hold every item exactly once; some may be empty."""
    return range(n_items * rank() // world_size(), n_items * (rank() + 1) // world_size())


def open_store() -> "dist.Store":
    """Every rank calls this once, right after the process group is up."""
    # torchrun's store outlives a restart of its workers, so each start takes new keys.
    store = dist.PrefixStore(on_first_rank(secrets.token_hex), dist.distributed_c10d._get_default_store())
    _store.set(store)
    return store


def wait_for_all() -> None:
    if (store := _store.get()) is None or _is_alone.get():
        return
    arrivals, pause = store.add("arrivals", 1), 0.001
    everyone = -(-arrivals // world_size()) * world_size()
    while arrivals < everyone:  # Polled: a blocking wait would keep the watchdog from the store.
        time.sleep(pause)
        arrivals, pause = store.add("arrivals", 0), min(1.5 * pause, _LONGEST_PAUSE_SECONDS)


def gather(value: T) -> list[T]:
    """Every rank's `value`, in rank order, on every rank."""
    if not _active():
        return [value]
    values: list[Any] = [None] * world_size()
    wait_for_all()
    dist.all_gather_object(values, value)
    return values


def total(value: Tensor) -> Tensor:
    """The sum over the ranks, in place. It is for training steps, so it does not make the host wait for a GPU."""
    if _active():
        dist.all_reduce(value)
    return value


def to_first_rank(items: Iterator[T]) -> Iterator[tuple[int, T]]:
    """Yields on rank 0 every rank's items, each with its rank, a round at a time. Every rank must use it up."""
    while any(gather((item := next(items, None)) is not None)):
        parts: list[Any] = [item] * world_size()
        if _active():
            dist.gather_object(item, parts if rank() == 0 else None)
        if rank() == 0:
            yield from ((number, part) for number, part in enumerate(parts) if part is not None)


def on_first_rank(work: Callable[[], T]) -> T:
    """Do `work` on rank 0 alone. The other ranks wait, and receive its result."""
    box: list[Any] = [work() if rank() == 0 else None]
    if _active():
        wait_for_all()
        dist.broadcast_object_list(box)
    return box[0]


@contextmanager
def dealing() -> Iterator[None]:
    """Within it, `deal` shares its work among the ranks, which must all make the same calls.

    It is not the default, because a user's own DDP program may well call the solver on one rank only.
    """
    token = _is_dealing.set(True)
    try:
        yield
    finally:
        _is_dealing.reset(token)


def deal(work: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """`work` of each item, in their order. The items may end sooner on one rank than on another."""
    if not _is_dealing.get():
        return [work(item) for item in items]
    mine = {number: work(item) for number, item in islice(enumerate(items), rank(), None, world_size())}
    results = {number: result for part in gather(mine) for number, result in part.items()}
    return [results[number] for number in sorted(results)]


def adopt_first_ranks_buffers(model: nn.Module) -> None:
    """DDP leaves each rank its own batch-norm statistics after a step, but rank 0's are the ones that are saved."""
    if _active():
        wait_for_all()
        for buffer in model.buffers():
            dist.broadcast(whole := buffer.contiguous(), src=0)  # NCCL takes no other.
            buffer.copy_(whole)
