"""The public face of Sinkhorn's algorithm: checks, the choice of backend, and the result."""

import math
import warnings
from dataclasses import dataclass

import torch
from torch import Tensor

from conceptlight.arrays import ArrayOrTensor
from conceptlight.errors import InputError, require_at_least
from conceptlight.transport.scaling import Stopping, implicit_plan, marginal_errors

TOLERANCE = 1e-4
_PRIOR_SLACK = 0.02  # A softmax in half precision misses a sum of 1 by nearly this much.


class NotConvergedWarning(UserWarning):
    """The iterations ran out before the plan met its marginals."""


@dataclass(frozen=True, eq=False)
class Transport:
    """The result of `sinkhorn`.

    Attributes:
        plan: [B, P, M]. Column j is concept j's heatmap.
        marginal_error: A scalar: the L1 distance of row and column sums from the priors, for the worst image.
    """

    plan: Tensor
    marginal_error: Tensor


def sinkhorn(
    cost: ArrayOrTensor,
    patch_prior: ArrayOrTensor,
    concept_prior: ArrayOrTensor,
    epsilon: float = 0.1,
    *,
    tolerance: float = TOLERANCE,
    max_iterations: int = 1000,
    backend: str = "conceptlight",
) -> Transport:
    """For each image, the plan with the given marginals that minimises its cost less `epsilon` times its entropy.

    Each image stops by itself, so its plan and gradient do not depend on the rest of the batch. The work is done in
    float32, or float64 for such a cost, also under autocast. No gradient flows to the priors.

    Args:
        cost: [B, P, M], for P patches and M concepts.
        patch_prior: [B, P], each row summing to 1. Zeros are allowed.
        concept_prior: [M] or [B, M], likewise.
        epsilon: The smaller it is, the sharper the plan and the more iterations it needs.
        tolerance: The marginal error at which an image stops.
        max_iterations: Where it stops in any case, with a warning.
        backend: "conceptlight", or "pot" for POT's log-domain solver with autodiff through its iterations.
    """
    if backend not in _BACKENDS:
        raise InputError(f"backend must be one of {', '.join(_BACKENDS)}, not {backend!r}.")
    for name, value in {"epsilon": epsilon, "tolerance": tolerance}.items():
        if not 0 < value < math.inf:
            raise InputError(f"{name} must be above 0 and finite, not {value}.")
    require_at_least(1, {"max_iterations": max_iterations})
    cost = _as_tensor(cost)
    if cost.ndim != 3 or not cost.numel():
        raise InputError(f"cost must have shape [images, patches, concepts], none of them 0, not {list(cost.shape)}.")

    with torch.autocast(cost.device.type, enabled=False):
        cost = cost.to(torch.promote_types(cost.dtype, torch.float32))
        if not torch.stack(cost.detach().aminmax()).isfinite().all():
            raise InputError("cost holds NaN or infinite values.")
        rows, columns = _prior("patch_prior", patch_prior, cost, 1), _prior("concept_prior", concept_prior, cost, 2)
        plan, errors = _BACKENDS[backend](cost, rows, columns, epsilon, Stopping(tolerance, max_iterations))
        worst = errors.max()
    # POT tests one marginal, and rounding in the other adds a little.
    if not worst <= 2 * tolerance:
        message = "Sinkhorn did not reach its tolerance; see marginal_error. Raise max_iterations or epsilon."
        warnings.warn(message, NotConvergedWarning, stacklevel=2)
    return Transport(plan, worst)


def sinkhorn_without_waiting(
    cost: Tensor, patch_prior: Tensor, concept_prior: Tensor, epsilon: float, iterations: int
) -> Transport:
    """What `sinkhorn` gives within so many iterations. It reads no value, and so checks and warns of nothing."""
    rows = (patch_prior / patch_prior.sum(dim=1, keepdim=True)).detach()
    columns = (concept_prior / concept_prior.sum()).expand(len(cost), -1)
    plan, errors = implicit_plan(cost, rows, columns, epsilon, Stopping(TOLERANCE, iterations, stops_early=False))
    return Transport(plan, errors.max())


def _as_tensor(values: ArrayOrTensor) -> Tensor:
    return values if isinstance(values, Tensor) else torch.tensor(values)


def _prior(name: str, values: ArrayOrTensor, cost: Tensor, dim: int) -> Tensor:
    """[B, n], summing to 1 as exactly as the cost's precision allows."""
    prior, shape = _as_tensor(values).detach().to(cost), (len(cost), cost.shape[dim])
    if prior.shape not in (shape, shape[1:]):
        raise InputError(f"{name} must have shape {list(shape)} or {list(shape[1:])}, not {list(prior.shape)}.")
    totals = prior.sum(dim=-1, keepdim=True)
    if not ((prior >= 0) & ((totals - 1).abs() <= _PRIOR_SLACK)).all():
        raise InputError(f"{name} must be non-negative and sum to 1 for each image, or no plan exists.")
    return (prior / totals).expand(shape)


def _pot_plan(cost: Tensor, rows: Tensor, columns: Tensor, epsilon: float, stopping: Stopping) -> tuple[Tensor, Tensor]:
    import ot

    # POT takes logarithms of the priors, and stops on an L2 error, which bounds the L1 error by this factor.
    floor, threshold = torch.finfo(cost.dtype).tiny, stopping.tolerance / math.sqrt(cost.shape[2])
    options = {"method": "sinkhorn_log", "numItermax": stopping.max_iterations, "stopThr": threshold, "warn": False}
    # One image at a time, since POT's batched solver stops all images together.
    images = zip(rows.clamp_min(floor), columns.clamp_min(floor), cost, strict=True)
    plan = torch.stack([ot.sinkhorn(*image, epsilon, **options) for image in images])
    return plan, marginal_errors(plan.detach(), rows, columns)


_BACKENDS = {"conceptlight": implicit_plan, "pot": _pot_plan}
