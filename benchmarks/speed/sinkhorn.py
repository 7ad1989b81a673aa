"""Sinkhorn, forward and backward, for a batch of 128 images with 324 patches and 400 concepts."""

from collections.abc import Callable, Iterator
from functools import partial

import ot
import torch
from torch import Tensor
from torch.nn.functional import normalize

from benchmarks.speed.measuring import DEVICE, Row, measure, speed_up
from conceptlight.transport import sinkhorn
from conceptlight.transport.scaling import marginal_errors

_EPSILON = 0.1
_SOLVERS = {"sinkhorn_log": "log-domain", "sinkhorn": "plain"}


def rows() -> Iterator[Row]:
    torch.manual_seed(0)
    # Few dimensions spread the cosines from -1 to 1, as training does.
    patches, concepts = normalize(torch.randn(128, 324, 8), dim=2), normalize(torch.randn(400, 8), dim=1)
    tensors = 1 - patches @ concepts.T, torch.randn(128, 324).softmax(dim=1), torch.randn(400).softmax(dim=0)
    cost, priors, columns = (each.to(DEVICE) for each in tensors)

    def loss(plan: Tensor, cost: Tensor) -> Tensor:
        return (plan * cost).sum()

    def by_us() -> tuple[float, Tensor]:
        found = sinkhorn(own := cost.clone().requires_grad_(), priors, columns, _EPSILON)
        return found.marginal_error.item(), torch.autograd.grad(loss(found.plan, own), own)[0]

    def by_pot(solve: Callable[..., Tensor]) -> Tensor:
        """An image at a time: for the whole batch, autodiff would keep tens of gigabytes."""
        gradients = []
        for prior, own in zip(priors, (each.clone().requires_grad_() for each in cost), strict=True):
            gradients += torch.autograd.grad(loss(solve(prior, columns, own), own), own)
        return torch.stack(gradients)

    ours = measure(by_us, repeats=3)
    error, gradient = ours.result
    for method, name in _SOLVERS.items():
        solve = partial(ot.sinkhorn, reg=_EPSILON, method=method, stopThr=0, warn=False)
        iterations = _fewest_iterations(solve, cost, priors, columns, error)
        theirs = measure(partial(by_pot, partial(solve, numItermax=iterations)))
        gap = ((gradient - theirs.result).norm() / theirs.result.norm()).item()
        against = f"POT's {name} solver and autodiff, {iterations} iterations"
        result = f"{speed_up(ours, theirs)}. Gradients differ by {gap:.0e}"
        yield Row(f"Sinkhorn, 128 x 324 x 400, to an error of {error:.0e}", against, result, ours.peak)


def _fewest_iterations(
    solve: Callable[..., Tensor], cost: Tensor, priors: Tensor, columns: Tensor, error: float
) -> int:
    """With which POT's marginal error is no more than ours, on each of the first few images."""
    for iterations in range(1, 1000):
        plans = torch.stack([solve(priors[i], columns, cost[i], numItermax=iterations) for i in range(4)])
        if marginal_errors(plans, priors[:4], columns).max() <= error:
            return iterations
    raise RuntimeError("POT did not reach our marginal error.")
