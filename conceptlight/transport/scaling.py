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
_GRADIENT_ROUND = 10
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
                own = torch.sub(x.mT, incoming[some], out=gradient[some])
                own.add_(y).mul_(plan[some]).div_(epsilon)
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
    rows, columns, transposed = rows[:, None], columns[:, None], kernel.mT  # Row vectors, as bmm takes them.
    u, v = torch.ones_like(rows), _scaling(columns, kernel.sum(dim=1, keepdim=True))
    for _ in range(iterations - 1):
        u = _scaling(rows, v.bmm(transposed))
        v = _scaling(columns, u.bmm(kernel))
    return kernel.mul_(u.mT).mul_(v), v[:, 0]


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
    """x [B, 1, P] and y [B, 1, M] such that (x_i + y_j) plan_ij has the row and column sums of `weighted`.

    A change of cost may not change the marginals, and these terms take back what it would. They have a stopping rule
    of their own, because a plan can converge at once while its gradient does not.
    """
    tiny, transposed = torch.finfo(plan.dtype).tiny, plan.mT
    rows, columns = (plan.sum(dim=dim)[:, None].clamp_min(tiny) for dim in (2, 1))
    row_targets, column_targets = (weighted.sum(dim=dim)[:, None] for dim in (2, 1))
    allowed = stopping.tolerance * weighted.abs_().sum(dim=(1, 2), keepdim=True)
    x, y, going = torch.zeros_like(rows), torch.zeros_like(columns), torch.ones_like(allowed, dtype=torch.bool)
    for _ in range(0, stopping.max_iterations, _GRADIENT_ROUND):
        new_y = y
        for _ in range(_GRADIENT_ROUND):
            new_x = row_targets.baddbmm(new_y, transposed, alpha=-1).div_(rows)
            new_y = column_targets.baddbmm(new_x, plan, alpha=-1).div_(columns)
        x, y = new_x.where(going, x), new_y.where(going, y)
        going = (row_targets - x * rows - y.bmm(transposed)).abs().sum(dim=2, keepdim=True) > allowed
        if stopping.stops_early and not going.any():
            return x, y
    if stopping.stops_early:
        warnings.warn("Sinkhorn's gradient did not reach its tolerance. Raise max_iterations or epsilon.", stacklevel=1)
    return x, y


def _scaling(wanted: Tensor, found: Tensor) -> Tensor:
    """Bounded, so that a sum that has underflowed gives no infinity. The next round carries on from there."""
    return (wanted / found.clamp_min(torch.finfo(found.dtype).tiny)).clamp(1 / _LARGEST_SCALING, _LARGEST_SCALING)
