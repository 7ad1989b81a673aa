"""Sinkhorn, forward and backward, for a batch of 128 images with 324 patches and 400 concepts."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import ot
import torch
from torch import Tensor
from torch.nn.functional import normalize

from benchmarks.speed.measuring import DEVICE, Row, measure, speed_up
from conceptlight.transport import Transport, sinkhorn
from conceptlight.transport.scaling import marginal_errors
from conceptlight.transport.solver import sinkhorn_without_waiting

_EPSILON = 0.1
_BATCHES = {32: "in batches of 32"} | ({1: "an image at a time"} if DEVICE.type == "cpu" else {})
"""For all 128, autodiff would keep tens of gigabytes. On a CPU, a single image stays in the cache."""
_SOLVERS = {"sinkhorn_log": "log-domain", "sinkhorn": "plain"}


def rows() -> Iterator[Row]:
    torch.manual_seed(0)
    # Few dimensions spread the cosines from -1 to 1, as training does.
    patches, concepts = normalize(torch.randn(128, 324, 8), dim=2), normalize(torch.randn(400, 8), dim=1)
    tensors = 1 - patches @ concepts.T, torch.randn(128, 324).softmax(dim=1), torch.randn(400).softmax(dim=0)
    cost, priors, columns = (each.to(DEVICE) for each in tensors)

    incoming = torch.randn_like(cost)  # The gradient of some loss with respect to the plan.

    def by_us(solve: Callable[..., Transport]) -> tuple[float, Tensor]:
        found = solve(own := cost.detach().requires_grad_(), priors, columns, _EPSILON)
        return found.marginal_error.item(), torch.autograd.grad(found.plan, own, incoming)[0]

    def by_pot(method: str, iterations: int, at_once: int) -> Tensor:
        gradients: list[Tensor] = []
        for prior, own, weights in zip(*(each.split(at_once) for each in (priors, cost, incoming)), strict=True):
            plans = _pot_plans(own := own.detach().requires_grad_(), prior, columns, method, iterations)
            gradients += torch.autograd.grad(plans, own, weights)
        return torch.cat(gradients)

    ours = measure(partial(by_us, sinkhorn), repeats=3)
    error, gradient = ours.result
    what = f"Sinkhorn, 128 x 324 x 400, to an error of {error:.0e}"
    for method, name in _SOLVERS.items():
        iterations = _fewest_iterations(cost[:4], priors[:4], columns, method, error)
        for at_once, how in _BATCHES.items():
            theirs = measure(partial(by_pot, method, iterations, at_once), repeats=2)
            gap = ((gradient - theirs.result).norm() / theirs.result.norm()).item()
            against = f"POT's {name} solver with autodiff, {iterations} iterations, {how}"
            yield Row(what, against, f"{speed_up(ours, theirs)}. Gradients differ by {gap:.0e}", ours.peak)
    if DEVICE.type == "cuda":
        fixed = measure(partial(by_us, partial(sinkhorn_without_waiting, iterations=100)), repeats=2)
        yield Row("The same in 100 iterations, as in training", "Stopping early", speed_up(fixed, ours), fixed.peak)


def _pot_plans(cost: Tensor, priors: Tensor, columns: Tensor, method: str, iterations: int) -> Tensor:
    if len(cost) > 1:
        method = {"sinkhorn_log": "log_sinkhorn"}.get(method, method)
        options: dict[str, Any] = {"max_iter": iterations, "tol": 0, "method": method, "grad": "autodiff"}
        return ot.solve_batch(cost, _EPSILON, priors, columns.expand(len(cost), -1), **options).plan
    options = {"method": method, "numItermax": iterations, "stopThr": 0, "warn": False}
    return ot.sinkhorn(priors[0], columns, cost[0], _EPSILON, **options)[None]


def _fewest_iterations(cost: Tensor, priors: Tensor, columns: Tensor, method: str, error: float) -> int:
    """With which POT's marginal error is no more than ours."""
    for iterations in range(1, 1000):
        plans = [_pot_plans(cost[[i]], priors[[i]], columns, method, iterations) for i in range(len(cost))]
        if marginal_errors(torch.cat(plans), priors, columns).max() <= error:
            return iterations
    raise RuntimeError("POT did not reach our marginal error.")
