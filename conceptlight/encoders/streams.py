"""Several batches through a frozen encoder at once, each on its own cores.

Threads that share one batch wait for each other after every layer, and for Python. Streams never wait.
"""

import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

import torch

from conceptlight.encoders.approximate import Precision, copy_in
from conceptlight.encoders.base import IMAGES_AT_ONCE, ImageEncoder
from conceptlight.encoders.linear_layers import LEAST_WIDTH

T = TypeVar("T")
R = TypeVar("R")

_MOST_STREAMS = 4  # They take turns at Python's lock.
_PATCHES_A_THREAD = 600  # With more, the allocator gives a batch's memory back, and the next one waits for fresh pages.


def images_at_once(encoder: ImageEncoder, device: torch.device) -> int:
    """For each stream."""
    if device.type != "cpu":
        return IMAGES_AT_ONCE
    (rows, columns), threads = encoder.blueprint.grid, torch.get_num_threads() // _n_streams(encoder, device)
    return min(max(_PATCHES_A_THREAD * threads // (rows * columns), 1), IMAGES_AT_ONCE)


def in_streams(
    work: Callable[[ImageEncoder, T], R],
    batches: Iterable[T],
    encoder: ImageEncoder,
    device: torch.device,
    precision: Precision,
) -> Generator[R, None, None]:
    """`work` of each batch, in their order. It is given an encoder on `device` that no other thread is using."""
    n_streams, n_threads = _n_streams(encoder, device), torch.get_num_threads()
    encoder.to(device)
    if n_streams == 1:
        only = copy_in(precision, encoder) if precision == "int8" else encoder
        yield from (work(only, batch) for batch in batches)
        return
    own = threading.local()

    def run(batch: T) -> R:
        if not hasattr(own, "encoder"):
            torch.get_num_threads()  # A thread's first such call would undo the next line.
            torch.set_num_threads(n_threads // n_streams)
            own.encoder = copy_in(precision, encoder)
        return work(own.encoder, batch)

    streams, started = ThreadPoolExecutor(n_streams), deque[Future[R]]()
    try:
        for batch in batches:
            started.append(streams.submit(run, batch))
            if len(started) > 4 * n_streams:  # Enough to keep them busy while the caller writes a file.
                yield started.popleft().result()
        yield from (each.result() for each in started)
    finally:
        streams.shutdown(cancel_futures=True)
        torch.set_num_threads(n_threads)


def _n_streams(encoder: ImageEncoder, device: torch.device) -> int:
    if device.type != "cpu" or encoder.width < LEAST_WIDTH:
        return 1
    return max(count for count in range(1, _MOST_STREAMS + 1) if torch.get_num_threads() % count == 0)
