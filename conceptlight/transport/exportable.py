"""Sinkhorn's rounds as a loop within the graph, for ONNX. Each image stops where it does in `sinkhorn`."""

import math

import torch
from torch import Tensor

from conceptlight.transport.scaling import ROUND, marginal_errors, scaled_to_marginals
from conceptlight.transport.solver import TOLERANCE, Transport


def exportable_sinkhorn(
    cost: Tensor, patch_prior: Tensor, concept_prior: Tensor, epsilon: float, max_iterations: int
) -> Transport:
    """With no checks and no gradient. A cap on iterations above one round is rounded up to whole rounds."""
    log_kernel, rows = cost / -epsilon, patch_prior / patch_prior.sum(dim=1, keepdim=True)
    columns = concept_prior / concept_prior.sum() + torch.zeros_like(cost[:, 0])
    n_rounds, iterations = math.ceil(max_iterations / ROUND), min(max_iterations, ROUND)

    def goes_on(done: Tensor, plan: Tensor, potential: Tensor, errors: Tensor) -> Tensor:
        return (done < n_rounds) & (errors.amax(dim=0) > TOLERANCE)

    def step(done: Tensor, plan: Tensor, potential: Tensor, errors: Tensor) -> tuple[Tensor, ...]:
        shares = (log_kernel + potential[:, None, :]).softmax(dim=2)
        better, scaling = scaled_to_marginals(shares, rows, columns, iterations)
        plan = torch.where((errors > TOLERANCE)[:, None, None], better, plan)
        return done + 1, plan, potential + scaling.log(), marginal_errors(plan, rows, columns)

    start = torch.zeros((), dtype=torch.int64), torch.zeros_like(cost), columns.log(), torch.ones_like(cost[:, 0, 0])
    _, plan, _, errors = torch.while_loop(goes_on, step, start)
    return Transport(plan, errors.amax(dim=0))
