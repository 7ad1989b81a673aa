"""QPM's quadratic program: choose K of F features, and give each of C classes its own m of them.

>>> import numpy as np
>>> affinity = np.random.default_rng(0).uniform(-1, 1, size=(12, 6))
>>> solution = solve(affinity, redundancy(affinity, n_features=4), np.zeros(12), n_features=4, n_per_class=2)
>>> solution.assignment.sum(axis=1).tolist(), len(np.unique(solution.assignment, axis=0))
([2, 2, 2, 2, 2, 2], 6)
"""

from conceptlight.qp.exact import solve_exact
from conceptlight.qp.pairs import nearest_pairs
from conceptlight.qp.problem import Solution
from conceptlight.qp.search import solve
from conceptlight.qp.similarity import redundancy
from conceptlight.qp.statistics import FeatureStatistics

__all__ = ["FeatureStatistics", "Solution", "nearest_pairs", "redundancy", "solve", "solve_exact"]
