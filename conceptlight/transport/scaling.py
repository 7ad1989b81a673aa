"""Sinkhorn's iterations as batched matrix-vector products, and the gradient of their limit.

`rows` [B, P] and `columns` [B, M] are the marginals. Both passes work in rounds, after each of which the images that
have converged stop changing. With `stops_early` false no value is read, so a GPU is never waited for: all rounds are
run, and the result is the same.
"""

import warnings
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

ROUND = 20
_LARGEST_SCALING = 1e8
_VALUES_IN_CACHE = 1 << 18


def marginal_errors(plan: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    """[B]: the L1 distance of each plan's row and column sums from its marginals."""
    return (plan.sum(dim=2) - rows).abs().sum(dim=1) + (plan.sum(dim=1) - columns).abs().sum(dim=1)


class Stopping(NamedTuple):
    tolerance: float
    max_iterations: int
    stops_early: bool = True


def implicit_plan(cost: Tensor, rows: Tensor, columns: Tensor, epsilon: float, stopping: Stopping) -> Tensor:
    return _ImplicitPlan.apply(cost, rows, columns, epsilon, stopping)


class _ImplicitPlan(torch.autograd.Function):
    """The backward pass needs the plan alone, so no iteration is stored."""

    @staticmethod
    def forward(ctx: Any, cost: Tensor, rows: Tensor, columns: Tensor, epsilon: float, stopping: Stopping) -> Tensor:
        solve = _solve if stopping.stops_early else _solve_in_all_rounds
        plan = torch.empty_like(cost)
        for some in _groups_of_images(cost):
            plan[some] = solve(cost[some] / -epsilon, rows[some], columns[some], *stopping[:2])
        ctx.save_for_backward(plan)
        ctx.settings = epsilon, stopping
        return plan

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, incoming: Tensor) -> tuple[Tensor | None, ...]:
        (plan,), (epsilon, stopping) = ctx.saved_tensors, ctx.settings
        gradient = torch.empty_like(plan)
        with torch.autocast(plan.device.type, enabled=False):
            for some in _groups_of_images(plan):
                x, y = _marginal_corrections(plan[some], incoming[some] * plan[some], stopping)
                own = torch.sub(x[:, :, None], incoming[some], out=gradient[some])
                own.add_(y[:, None, :]).mul_(plan[some]).div_(epsilon)
        return gradient, None, None, None, None


def _groups_of_images(matrices: Tensor) -> list[slice]:
    """On a CPU, so few that they stay in the cache through all iterations. A GPU wants the whole batch."""
    fitting = max(1, _VALUES_IN_CACHE // matrices[0].numel()) * torch.get_num_threads()
    step = fitting if matrices.device.type == "cpu" else len(matrices)
    return [slice(start, start + step) for start in range(0, len(matrices), step)]


def one_round(
    log_kernel: Tensor, potential: Tensor, rows: Tensor, columns: Tensor, iterations: int
) -> tuple[Tensor, Tensor]:
    """The plan, and the scaling of its columns, whose logarithm joins `potential` for the next round.

    The first iteration is in the log domain, which is slow but cannot overflow at any epsilon. That gives a kernel
    close to the plan, on which the fast iterations need only moderate scalings.
    """
    kernel = (log_kernel + potential[:, None, :]).softmax(dim=2).mul_(rows[:, :, None])
    u, v = torch.ones_like(rows), _scaling(columns, kernel.sum(dim=1))
    for _ in range(iterations - 1):
        u = _scaling(rows, _times(kernel, v))
        v = _scaling(columns, _times(kernel.mT, u))
    return kernel.mul_(u[:, :, None]).mul_(v[:, None, :]), v


def _solve(log_kernel: Tensor, rows: Tensor, columns: Tensor, tolerance: float, max_iterations: int) -> Tensor:
    plans = torch.empty_like(log_kernel)
    images = torch.arange(len(plans), device=plans.device)
    potential = columns.log()
    for done in range(0, max_iterations, ROUND):
        plan, v = one_round(log_kernel, potential, rows, columns, min(ROUND, max_iterations - done))
        plans[images] = plan
        if not (going := marginal_errors(plan, rows, columns) > tolerance).any():
            break
        potential = potential + v.log()
        if not going.all():
            images, log_kernel, rows, columns, potential = (
                each[going] for each in (images, log_kernel, rows, columns, potential)
            )
    return plans


def _solve_in_all_rounds(
    log_kernel: Tensor, rows: Tensor, columns: Tensor, tolerance: float, max_iterations: int
) -> Tensor:
    plans, potential = torch.zeros_like(log_kernel), columns.log()
    going = torch.ones_like(rows[:, 0], dtype=torch.bool)
    for done in range(0, max_iterations, ROUND):
        plan, v = one_round(log_kernel, potential, rows, columns, min(ROUND, max_iterations - done))
        plans, potential = torch.where(going[:, None, None], plan, plans), potential + v.log()
        going = marginal_errors(plans, rows, columns) > tolerance
    return plans


def _marginal_corrections(plan: Tensor, weighted: Tensor, stopping: Stopping) -> tuple[Tensor, Tensor]:
    """x [B, P] and y [B, M] such that (x_i + y_j) plan_ij has the row and column sums of `weighted`.

    A change of cost may not change the marginals, and these terms take back what it would. They have a stopping rule
    of their own, because a plan can converge at once while its gradient does not.
    """
    tiny = torch.finfo(plan.dtype).tiny
    rows, columns = plan.sum(dim=2).clamp_min(tiny), plan.sum(dim=1).clamp_min(tiny)
    row_targets, column_targets = weighted.sum(dim=2), weighted.sum(dim=1)
    allowed = stopping.tolerance * weighted.abs().sum(dim=(1, 2))
    x, y = torch.zeros_like(rows), torch.zeros_like(columns)
    going = torch.ones(len(plan), 1, dtype=torch.bool, device=plan.device)
    for _ in range(0, stopping.max_iterations, ROUND):
        for _ in range(ROUND):
            x = torch.where(going, (row_targets - _times(plan, y)) / rows, x)
            y = torch.where(going, (column_targets - _times(plan.mT, x)) / columns, y)
        going = ((row_targets - x * rows - _times(plan, y)).abs().sum(dim=1) > allowed)[:, None]
        if stopping.stops_early and not going.any():
            return x, y
    if stopping.stops_early:
        warnings.warn("Sinkhorn's gradient did not reach its tolerance. Raise max_iterations or epsilon.", stacklevel=1)
    return x, y


def _times(matrices: Tensor, vectors: Tensor) -> Tensor:
    return torch.bmm(vectors[:, None, :], matrices.mT)[:, 0]


def _scaling(wanted: Tensor, found: Tensor) -> Tensor:
    """Bounded, so that a sum that has underflowed gives no infinity. The next round carries on from there."""
    return (wanted / found.clamp_min(torch.finfo(found.dtype).tiny)).clamp(1 / _LARGEST_SCALING, _LARGEST_SCALING)
