import numpy as np
import ot
import pytest
import torch

from conceptlight import InputError
from conceptlight.transport import sinkhorn

pytestmark = pytest.mark.filterwarnings("error:Sinkhorn")
BACKENDS = ["conceptlight", "pot"]


def problem(seed=0, n_images=3, n_patches=40, n_concepts=25, width=6):
    """Cosine costs, as DOT-CBM has them, and uneven priors."""
    generator = torch.Generator().manual_seed(seed)

    def normal(*shape):
        return torch.randn(shape, generator=generator)

    patches, concepts = normal(n_images, n_patches, 1, width), normal(n_concepts, width)
    cost = 1 - torch.cosine_similarity(patches, concepts, dim=-1)
    return cost, (2 * normal(n_images, n_patches)).softmax(dim=1), normal(n_concepts).softmax(dim=0)


def converged(cost, rows, columns, epsilon):
    """POT's plans in float64, differentiable through every iteration."""
    rows, columns = (prior.double() / prior.double().sum(dim=-1, keepdim=True) for prior in (rows, columns))
    options = {"method": "sinkhorn_log", "numItermax": 50_000, "stopThr": 1e-9}
    return torch.stack(
        [ot.sinkhorn(a, columns, c.double(), epsilon, **options) for a, c in zip(rows, cost, strict=True)]
    )


def plan_and_gradient(solve, cost, *arguments, **options):
    """The gradient is that of a fixed random linear loss, the same for every image."""
    cost = cost.clone().requires_grad_()
    result = solve(cost, *arguments, **options)
    plan = getattr(result, "plan", result)
    (plan * torch.randn(cost.shape[1:], generator=torch.Generator().manual_seed(1))).sum().backward()
    return plan.detach(), cost.grad


def errors_against_pot(inputs, epsilon, **options):
    """The worst image's L1 error of the plan, and its relative error of the gradient."""
    plan, gradient = plan_and_gradient(sinkhorn, *inputs, epsilon, **options)
    true_plan, true_gradient = plan_and_gradient(converged, *inputs, epsilon)
    relative = (gradient - true_gradient).norm(dim=(1, 2)) / true_gradient.norm(dim=(1, 2))
    return (plan - true_plan).abs().sum(dim=(1, 2)).max(), relative.max()


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("seed", range(4))
def test_plan_and_gradient_equal_pots_converged_ones(seed, backend):
    plan_error, gradient_error = errors_against_pot(problem(seed, width=[2, 3, 6, 64][seed]), 0.1, backend=backend)
    assert plan_error < 1e-3
    assert gradient_error < 0.02


def test_the_gradient_equals_finite_differences_even_if_the_plan_is_found_at_once():
    cost = (0.4 * (1 - torch.eye(3, dtype=torch.float64)))[None].requires_grad_()
    uniform = torch.full((3,), 1 / 3)
    assert torch.autograd.gradcheck(lambda c: sinkhorn(c, uniform, uniform, tolerance=1e-13).plan, [cost])


@pytest.mark.parametrize("offset", [0, 100])
def test_a_small_epsilon_approaches_exact_transport(offset):
    cost, rows, columns = problem(n_images=1, n_patches=12, n_concepts=8)
    plan, gradient = plan_and_gradient(sinkhorn, cost + offset, rows, columns, 0.002, max_iterations=50_000)
    assert (plan * cost).sum().item() == pytest.approx(ot.emd2(rows[0], columns, cost[0]).item(), abs=0.005)
    assert gradient.isfinite().all()


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("epsilon", [0.1, 0.01])
def test_zero_mass_is_as_if_the_patch_or_concept_were_not_there(backend, epsilon):
    cost, rows, columns = problem(n_images=1, n_patches=9, n_concepts=7)
    rows[:, 0], columns[0] = 0, 0
    rows, columns = rows / rows.sum(), columns / columns.sum()
    plan, gradient = plan_and_gradient(sinkhorn, cost, rows, columns, epsilon, backend=backend, max_iterations=5000)
    without = converged(cost[:, 1:, 1:], rows[:, 1:], columns[1:], epsilon)
    assert (plan - torch.nn.functional.pad(without, (1, 0, 1, 0))).abs().sum() < 2e-3
    assert gradient.isfinite().all()


@pytest.mark.parametrize("backend", BACKENDS)
def test_an_image_does_not_depend_on_its_batch(backend):
    cost, rows, columns = problem()
    cost[1] *= 5  # It needs many more iterations than the others.
    together = plan_and_gradient(sinkhorn, cost, rows, columns.expand(3, -1), tolerance=1e-2, backend=backend)
    for image in range(3):
        alone = plan_and_gradient(sinkhorn, cost[[image]], rows[[image]], columns, tolerance=1e-2, backend=backend)
        torch.testing.assert_close([each[[image]] for each in together], list(alone), atol=1e-7, rtol=1e-4)


@pytest.mark.parametrize("epsilon", [0.01, 1e-5])
def test_stopping_early_is_said_and_measured(epsilon):
    cost, rows, columns = problem()
    with pytest.warns(UserWarning, match="did not reach its tolerance"):
        result = sinkhorn(cost, rows, columns, epsilon, max_iterations=3)
    errors = [
        (plan.sum(1) - a).abs().sum() + (plan.sum(0) - columns).abs().sum()
        for plan, a in zip(result.plan, rows, strict=True)
    ]
    assert result.marginal_error.item() == pytest.approx(max(errors).item(), rel=1e-4)
    assert result.marginal_error > 0.01


def test_half_precision_and_arrays_are_accepted():
    cost, rows, columns = problem()
    expected = sinkhorn(cost.bfloat16().float(), rows, columns).plan
    with torch.autocast("cpu", dtype=torch.bfloat16):
        plan, gradient = plan_and_gradient(sinkhorn, cost.bfloat16(), rows, columns)
    assert torch.equal(plan, expected)
    assert gradient.dtype == torch.bfloat16
    assert torch.equal(sinkhorn(cost.numpy(), rows.numpy(), columns.numpy()).plan, sinkhorn(cost, rows, columns).plan)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"concept_prior": np.full(25, 24 / 25)}, "concept_prior .*sum to 1"),
        ({"patch_prior": np.zeros((3, 40))}, "patch_prior .*sum to 1"),
        ({"patch_prior": np.ones((3, 1))}, r"patch_prior .*\[3, 40\]"),
        ({"cost": np.zeros((40, 25))}, "cost must have shape"),
        ({"cost": np.full((3, 40, 25), np.nan)}, "NaN"),
        ({"epsilon": 0}, "epsilon must be above 0"),
        ({"backend": "gurobi"}, "one of conceptlight, pot"),
    ],
)
def test_bad_input(change, message):
    with pytest.raises(InputError, match=message):
        sinkhorn(**dict(zip(("cost", "patch_prior", "concept_prior"), problem(), strict=True)) | change)


def test_groups_of_images_give_what_the_whole_batch_does(monkeypatch):
    generator, results = torch.Generator().manual_seed(0), []
    cost, weights = 2 * torch.rand(2, 7, 9, 5, generator=generator)
    for values_in_cache in (1, 10**6):
        monkeypatch.setattr("conceptlight.transport.scaling._VALUES_IN_CACHE", values_in_cache)
        plan = sinkhorn(own := cost.clone().requires_grad_(), torch.full((7, 9), 1 / 9), torch.full((5,), 1 / 5)).plan
        results.append((plan, *torch.autograd.grad(plan, own, weights)))
    torch.testing.assert_close(*results)
