"""The program as a mixed-integer linear one, which HiGHS solves to proven optimality when it is small."""

import itertools
import math

import numpy as np
from scipy import sparse
from scipy.optimize import Bounds, LinearConstraint, OptimizeResult, milp

from conceptlight.arrays import Array, ArrayOrTensor
from conceptlight.errors import InputError, require_at_least
from conceptlight.qp.matching import best_distinct_assignment
from conceptlight.qp.pairs import UnmetPairsError
from conceptlight.qp.problem import Problem, Solution

_MOST_VARIABLES = 500_000
_MOST_PAIRED_SUBSETS = 5000
_MOST_NODES = 2000
_INFEASIBLE = 2


def solve_exact(
    affinity: ArrayOrTensor,
    redundancy: ArrayOrTensor,
    bias: ArrayOrTensor,
    n_features: int = 50,
    n_per_class: int = 5,
    time_limit: float | None = None,
    *,
    pairs: ArrayOrTensor | None = None,
) -> Solution:
    """Solve an instance of a few dozen features exactly. The arguments are those of `solve`.

    If `time_limit` seconds end the search early, the best solution so far is returned with `optimal` false.

    The variables say which features are selected, which m-subset each class takes, and which pairs are both selected.
    Listing the subsets limits the size, but makes "no two classes alike" one tight constraint for each subset.
    """
    require_at_least(0, {"time_limit": time_limit})
    problem = Problem.from_arrays(affinity, redundancy, bias, n_features, n_per_class, pairs)
    n_dense, n_classes = problem.gain.shape
    if n_classes * math.comb(n_dense, n_per_class) > _MOST_VARIABLES:
        raise InputError(
            f"{n_classes} classes that each take {n_per_class} of {n_dense} features are too many for an exact solve, "
            f"which needs classes x binomial(features, n_per_class) of at most {_MOST_VARIABLES:,}. Use qp.solve."
        )
    if len(problem.pairs) and (n_subsets := math.comb(n_dense, n_per_class)) > _MOST_PAIRED_SUBSETS:
        raise InputError(
            f"With pairs, an exact solve needs binomial(features, n_per_class) of at most {_MOST_PAIRED_SUBSETS:,}, "
            f"and that is {n_subsets:,}. Use qp.solve."
        )
    result, taken = _solved(problem, {} if time_limit is None else {"time_limit": time_limit})
    if result.status == _INFEASIBLE:
        raise UnmetPairsError(len(problem.pairs), n_features, n_per_class)
    if taken is None:
        raise InputError(f"HiGHS found no solution ({result.message}). Raise time_limit, or use qp.solve.")
    selected = np.flatnonzero(result.x[:n_dense] > 0.5)
    assignment = (
        taken[:, selected] if len(problem.pairs) else best_distinct_assignment(problem.gain[selected].T, n_per_class)[0]
    )
    return problem.solution(selected, assignment, optimal=result.status == 0)


def exact_assignment(gain: Array, n_per_class: int, pairs: Array) -> Array | None:
    """For the selected features' gain [C, K]: the best assignment that meets the pairs, if one is found."""
    n_features = gain.shape[1]
    problem = Problem(gain.T, np.zeros((n_features, n_features)), np.zeros(n_features), n_features, n_per_class, pairs)
    return _solved(problem, {"node_limit": _MOST_NODES})[1]


def _solved(problem: Problem, limits: dict[str, float]) -> tuple[OptimizeResult, Array | None]:
    """HiGHS's result, and bool [C, F]: the features of the subset that it gives each class."""
    n_dense, n_classes = problem.gain.shape
    subsets = _incidence(np.array(list(itertools.combinations(range(n_dense), problem.n_per_class))), n_dense)
    pair_list = np.argwhere(np.triu(problem.redundancy) != 0)
    pair_costs = problem.redundancy[pair_list[:, 0], pair_list[:, 1]]
    values = np.concatenate([problem.bias, (subsets @ problem.gain).T.ravel(), -pair_costs])
    n_choices = n_dense + n_classes * subsets.shape[0]

    # Without pairs of classes, a whole selection leaves a matching, whose linear program has a whole optimum by itself.
    result = milp(
        -values,
        constraints=_constraints(problem, subsets, pair_list),
        integrality=np.arange(len(values)) < (n_choices if len(problem.pairs) else n_dense),
        bounds=Bounds(0, 1),
        options={"mip_rel_gap": 0} | limits,
    )
    if result.x is None:
        return result, None
    return result, subsets[result.x[n_dense:n_choices].reshape(n_classes, -1).argmax(axis=1)].toarray() > 0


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
    if len(problem.pairs):
        # If one class of a pair takes a subset, the other takes one that differs from it in one feature.
        are_neighbours = (subsets @ subsets.T).toarray() == problem.n_per_class - 1
        one, other = (_incidence(ends.reshape(-1, 1), n_classes) for ends in (problem.pairs, problem.pairs[:, ::-1]))
        rows.append(([None, kron(one, eye(n_subsets)) - kron(other, are_neighbours), None], -np.inf, 0))
    blocks, lower, upper = zip(*rows, strict=True)
    heights = [next(block for block in row if block is not None).shape[0] for row in blocks]
    matrix = sparse.block_array(blocks, format="csr")
    return LinearConstraint(matrix, np.repeat(lower, heights), np.repeat(upper, heights))
