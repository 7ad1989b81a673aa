"""The program as a mixed-integer linear one, which HiGHS solves to proven optimality when it is small."""

import itertools
import math

import numpy as np
from scipy import sparse
from scipy.optimize import Bounds, LinearConstraint, milp

from conceptlight.arrays import Array, ArrayOrTensor
from conceptlight.errors import InputError, require_at_least
from conceptlight.qp.matching import best_distinct_assignment
from conceptlight.qp.problem import Problem, Solution

_MOST_VARIABLES = 500_000


def solve_exact(
    affinity: ArrayOrTensor,
    redundancy: ArrayOrTensor,
    bias: ArrayOrTensor,
    n_features: int = 50,
    n_per_class: int = 5,
    time_limit: float | None = None,
) -> Solution:
    """Solve an instance of a few dozen features exactly. The arguments are those of `solve`.

    If `time_limit` seconds end the search early, the best solution so far is returned with `optimal` false.

    The variables say which features are selected, which m-subset each class takes, and which pairs are both selected.
    Listing the subsets limits the size, but makes "no two classes alike" one tight constraint for each subset.
    """
    require_at_least(0, {"time_limit": time_limit})
    problem = Problem.from_arrays(affinity, redundancy, bias, n_features, n_per_class)
    n_dense, n_classes = problem.gain.shape
    if n_classes * math.comb(n_dense, n_per_class) > _MOST_VARIABLES:
        raise InputError(
            f"{n_classes} classes that each take {n_per_class} of {n_dense} features are too many for an exact solve, "
            f"which needs classes x binomial(features, n_per_class) of at most {_MOST_VARIABLES:,}. Use qp.solve."
        )
    subsets = _incidence(np.array(list(itertools.combinations(range(n_dense), n_per_class))), n_dense)
    pair_list = np.argwhere(np.triu(problem.redundancy) != 0)
    pair_costs = problem.redundancy[pair_list[:, 0], pair_list[:, 1]]
    values = np.concatenate([problem.bias, (subsets @ problem.gain).T.ravel(), -pair_costs])

    # Once the selection is whole, the rest is a matching, whose linear program has a whole optimum by itself.
    result = milp(
        -values,
        constraints=_constraints(problem, subsets, pair_list),
        integrality=np.arange(len(values)) < n_dense,
        bounds=Bounds(0, 1),
        options={"mip_rel_gap": 0} | ({} if time_limit is None else {"time_limit": time_limit}),
    )
    if result.x is None:
        raise InputError(f"HiGHS found no solution ({result.message}). Raise time_limit, or use qp.solve.")
    selected = np.flatnonzero(result.x[:n_dense] > 0.5)
    assignment, _ = best_distinct_assignment(problem.gain[selected].T, n_per_class)
    return Solution(selected, assignment, problem.objective(selected, assignment), optimal=result.status == 0)


def _incidence(members: Array, n_dense: int) -> sparse.csr_array:
    """[R, F], with ones at the features that each row of `members` lists."""
    n_rows, size = members.shape
    rows = np.arange(n_rows).repeat(size)
    return sparse.csr_array((np.ones(members.size), (rows, members.ravel())), shape=(n_rows, n_dense))


def _constraints(problem: Problem, subsets: sparse.csr_array, pair_list: Array) -> LinearConstraint:
    n_dense, n_classes = problem.gain.shape
    n_subsets, n_pairs = subsets.shape[0], len(pair_list)
    eye, kron, every_class = sparse.eye_array, sparse.kron, np.ones((n_classes, 1))
    pairs = _incidence(pair_list, n_dense)
    # Each row: its coefficients on (selection, class takes subset, pair), then its lower and upper bound.
    rows = [
        ([sparse.csr_array(np.ones((1, n_dense))), None, None], problem.n_features, problem.n_features),
        # A class takes one subset, a subset serves at most one class, and only selected features are taken.
        ([None, kron(eye(n_classes), np.ones((1, n_subsets))), None], 1, 1),
        ([None, kron(every_class.T, eye(n_subsets)), None], 0, 1),
        ([-kron(every_class, eye(n_dense)), kron(eye(n_classes), subsets.T), None], -np.inf, 0),
        # A pair's variable is 1 exactly when both its features are selected.
        ([pairs, None, -eye(n_pairs)], -np.inf, 1),
        ([-_incidence(pair_list.reshape(-1, 1), n_dense), None, kron(eye(n_pairs), np.ones((2, 1)))], -np.inf, 0),
    ]
    blocks, lower, upper = zip(*rows, strict=True)
    heights = [next(block for block in row if block is not None).shape[0] for row in blocks]
    matrix = sparse.block_array(blocks, format="csr")
    return LinearConstraint(matrix, np.repeat(lower, heights), np.repeat(upper, heights))
