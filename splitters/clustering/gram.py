"""Products of centred codes with themselves, in float64, and their eigenvalues: nearly all of splitting's time.

On a CPU this is NumPy's work. It multiplies out only one triangle of such a product, and lets threads run side by side,
which gains far more than several threads within one decomposition do.
"""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

import numpy as np
import torch
from threadpoolctl import ThreadpoolController
from torch import Tensor

from conceptlight.arrays import Array, is_on_host

T = TypeVar("T")

_COLUMNS_AT_ONCE = 2048
_MOST_THREADS = 8  # Each holds a few matrices of up to 5,000 x 2,048 values.
_ROWS_WORTH_BLAS_THREADS = 1000

_threads = ContextVar[tuple[ThreadpoolController, int] | None]("threads", default=None)


@contextmanager
def sharing_threads() -> Iterator[None]:
    """Within it, torch's threads each take whole blocks of codes, and every library runs on one."""
    libraries = ThreadpoolController()  # Made once: it searches all loaded libraries.
    token = _threads.set((libraries, torch.get_num_threads()))
    try:
        with libraries.limit(limits=1):
            yield
    finally:
        _threads.reset(token)


@contextmanager
def threads_for(n_rows: int) -> Iterator[None]:
    """Gives the libraries their threads back, if one matrix of so many rows is worth them."""
    shared = _threads.get()
    if shared is None or n_rows < _ROWS_WORTH_BLAS_THREADS:
        yield
        return
    with shared[0].limit(limits=shared[1]):
        yield


def each_of(work: Callable[[Tensor], T], blocks: Sequence[Tensor]) -> Iterator[T]:
    """In their order, so that a sum of them does not depend on the number of threads."""
    shared = _threads.get()
    if shared is None or shared[1] == 1 or len(blocks) == 1 or not is_on_host(blocks[0]):
        yield from map(work, blocks)
        return
    threads = ThreadPoolExecutor(min(shared[1], _MOST_THREADS))
    try:
        yield from threads.map(work, blocks)
    finally:
        threads.shutdown(cancel_futures=True)


def centred(block: Tensor) -> Any:
    """float64: an array on the CPU, and else a tensor."""
    if not is_on_host(block):
        return block.double() - block.double().mean(dim=0)
    exact = (block.double() if block.dtype == torch.bfloat16 else block).numpy().astype(np.float64)
    exact -= exact.mean(axis=0)
    return exact


def smaller_gram(block: Tensor) -> Tensor:
    """Either product of the centred block has its squared singular values as eigenvalues."""
    if len(block) > block.shape[1]:
        with threads_for(len(block)):
            return torch.as_tensor((values := centred(block)).T @ values)
    products = each_of(lambda some: (values := centred(some)) @ values.T, block.split(_COLUMNS_AT_ONCE, dim=1))
    total = next(products)
    for product in products:
        total += product
    return torch.as_tensor(total)


def spectrum_of(gram: Tensor) -> Array:
    """In rising order."""
    return np.linalg.eigvalsh(gram.numpy()) if is_on_host(gram) else torch.linalg.eigvalsh(gram).numpy(force=True)


def decomposed(gram: Tensor) -> tuple[Array, Array]:
    """The eigenvalues in rising order, and their vectors as columns."""
    if not is_on_host(gram):
        squares, vectors = torch.linalg.eigh(gram)
        return squares.numpy(force=True), vectors.numpy(force=True)
    with threads_for(len(gram)):
        return np.linalg.eigh(gram.numpy())
