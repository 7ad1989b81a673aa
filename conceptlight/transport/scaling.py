"""Sinkhorn's iterations as batched matrix-vector products, and the gradient of their limit.

`rows` [B, P] and `columns` [B, M] are the marginals. Both passes work in rounds, after each of which the images that
have converged stop changing. With `stops_early` false no value is read, so a GPU is never waited for: all rounds are
run, and the result is the same.
"""

import warnings
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

ROUND = 20
_GRADIENT_ROUND = 5
_LARGEST_SCALING = 1e8
_VALUES_IN_CACHE = 1 << 18


def marginal_errors(plan: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    """[B]: the L1 distance of each plan's row and column sums from its marginals."""
    return (plan.sum(dim=2) - rows).abs().sum(dim=1) + (plan.sum(dim=1) - columns).abs().sum(dim=1)


class Stopping(NamedTuple):
    tolerance: float
    max_iterations: int
    stops_early: bool = True


def implicit_plan(
    cost: Tensor, rows: Tensor, columns: Tensor, epsilon: float, stopping: Stopping
) -> tuple[Tensor, Tensor]:
    """The plans, and their `marginal_errors`."""
    return _ImplicitPlan.apply(cost, rows, columns, epsilon, stopping)


class _ImplicitPlan(torch.autograd.Function):
    """The backward pass needs the plan alone, so no iteration is stored."""

    @staticmethod
    def forward(
        ctx: Any, cost: Tensor, rows: Tensor, columns: Tensor, epsilon: float, stopping: Stopping
    ) -> tuple[Tensor, Tensor]:
        solve = _solve if stopping.stops_early else _solve_in_all_rounds
        plan = _blank_like(cost)
        groups = _groups_of_images(cost)
        errors = torch.cat([solve(plan[g], cost[g], rows[g], columns[g], epsilon, stopping) for g in groups])
        ctx.save_for_backward(plan)
        ctx.mark_non_differentiable(errors)
        ctx.settings = epsilon, stopping
        return plan, errors

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, incoming: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
        (plan,), (epsilon, stopping) = ctx.saved_tensors, ctx.settings
        gradient = _blank_like(plan)
        with torch.autocast(plan.device.type, enabled=False):
            for some in _groups_of_images(plan):
                own = torch.mul(incoming[some], plan[some], out=gradient[some])
                x, y = _marginal_corrections(plan[some], own, stopping)
                torch.sub(x.mT / epsilon, incoming[some], alpha=1 / epsilon, out=own).add_(y / epsilon).mul_(plan[some])
        return gradient, None, None, None, None


def _blank_like(matrices: Tensor) -> Tensor:
    """NumPy asks the system for huge pages. With torch's small ones, first writes cost as much as the iterations."""
    if matrices.device.type != "cpu":
        return matrices.new_empty(matrices.shape)
    return torch.from_numpy(np.empty(matrices.shape, f"f{matrices.element_size()}"))


def _groups_of_images(matrices: Tensor) -> list[slice]:
    """On a CPU, so few that they stay in the cache through all iterations. A GPU wants the whole batch."""
    fitting = max(1, _VALUES_IN_CACHE // matrices[0].numel()) * torch.get_num_threads()
    step = fitting if matrices.device.type == "cpu" else len(matrices)
    return [slice(start, start + step) for start in range(0, len(matrices), step)]


def scaled_to_marginals(shares: Tensor, rows: Tensor, columns: Tensor, iterations: int) -> tuple[Tensor, Tensor]:
    """One round: the plan, in the place of `shares`, and the scaling of its columns.

    `shares` is the softmax over each row of potential - cost / epsilon. That first iteration in the log domain is slow,
    but cannot overflow at any epsilon. It gives a kernel close to the plan, on which the fast iterations need only
    moderate scalings. The logarithm of the last one joins the potential for the next round.
    """
    kernel, transposed, tiny = shares.mul_(rows[:, :, None]), shares.mT, torch.finfo(shares.dtype).tiny
    rows, columns = rows[:, None].clamp_min(tiny), columns[:, None].clamp_min(tiny)  # Row vectors, as bmm takes them.
    u, v = torch.ones_like(rows), _scaling(columns, kernel.sum(dim=1, keepdim=True))
    for _ in range(iterations - 1):
        u = _scaling(rows, v.bmm(transposed))
        v = _scaling(columns, u.bmm(kernel))
    return kernel.mul_(u.mT).mul_(v), v[:, 0]


def _round(
    out: Tensor, cost: Tensor, potential: Tensor, rows: Tensor, columns: Tensor, epsilon: float, iterations: int
) -> Tensor:
    """Writes the plan to `out`, and returns the next potential."""
    torch.sub(potential[:, None], cost, alpha=1 / epsilon, out=out)
    _, v = scaled_to_marginals(torch.softmax(out, dim=2, out=out), rows, columns, min(iterations, ROUND))
    return potential + v.log()


def _solve(plans: Tensor, cost: Tensor, rows: Tensor, columns: Tensor, epsilon: float, stopping: Stopping) -> Tensor:
    """Fills `plans`, and returns their errors."""
    potential = _round(plans, cost, columns.log(), rows, columns, epsilon, stopping.max_iterations)
    errors = marginal_errors(plans, rows, columns)
    for done in range(ROUND, stopping.max_iterations, ROUND):
        if not (n_going := int((going := errors > stopping.tolerance).sum())):
            break
        some = slice(None) if n_going == len(plans) else going  # A slice is written in place.
        plan, marginals = plans[some], (rows[some], columns[some])
        potential[some] = _round(plan, cost[some], potential[some], *marginals, epsilon, stopping.max_iterations - done)
        plans[some], errors[some] = plan, marginal_errors(plan, *marginals)
    return errors


def _solve_in_all_rounds(
    plans: Tensor, cost: Tensor, rows: Tensor, columns: Tensor, epsilon: float, stopping: Stopping
) -> Tensor:
    potential, plan = _round(plans, cost, columns.log(), rows, columns, epsilon, stopping.max_iterations), plans.clone()
    for done in range(ROUND, stopping.max_iterations, ROUND):
        going = marginal_errors(plans, rows, columns) > stopping.tolerance
        potential = _round(plan, cost, potential, rows, columns, epsilon, stopping.max_iterations - done)
        torch.where(going[:, None, None], plan, plans, out=plans)
    return marginal_errors(plans, rows, columns)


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
    return (wanted / found).clamp_(1 / _LARGEST_SCALING, _LARGEST_SCALING)
