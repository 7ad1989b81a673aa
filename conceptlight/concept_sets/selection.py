"""Step 5: the best concepts among which every class has one."""

import logging
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from scipy.optimize import Bounds, LinearConstraint, milp
from scipy.sparse import csr_array

from conceptlight.arrays import Array, ArrayOrTensor, checked
from conceptlight.concept_sets.ranking import checked_answers
from conceptlight.dotcbm.concept_set import PRESENT
from conceptlight.errors import InputError, require_at_least, some_of

log = logging.getLogger("conceptlight")

_SOLVER_SECONDS = 120


def select_concepts(
    classes: Sequence[str], scores: ArrayOrTensor, answers: ArrayOrTensor, size: int | None = None
) -> Array:
    """Step 5: the indices, best first, of the `size` concepts with the highest total score that cover every class.

    It warns of classes that no candidate covers, and of classes that end up identical.

    Args:
        scores: [M], from step 4.
        answers: [C, M], from `ask_classes`.
        size: By default twice the number of classes.
    """
    worth = checked("scores", scores, (None,), float)
    values = checked_answers(answers, len(classes), len(worth))
    size = 2 * len(classes) if size is None else size
    require_at_least(1, {"size": size})
    if len(worth) < size:
        log.warning(
            "There are only %d candidates, not the %d wanted. A larger per_object gives more.", len(worth), size
        )
    order = np.argsort(-worth, kind="stable")
    has = (values >= PRESENT)[:, order]
    is_coverable = has.any(axis=1)
    is_enough = has[is_coverable, :size].any(axis=1).all()
    chosen = order[:size] if is_enough else order[_best_cover(worth[order], has[is_coverable], size)]
    if bare := [repr(classes[row]) for row in np.flatnonzero(~is_coverable).tolist()]:
        log.warning("No candidate got a yes for %s. Add a concept for each to the table.", some_of(bare))
    if groups := identical_classes(classes, values[:, chosen]):
        is_avoidable = groups != identical_classes(classes, values)
        log.warning(
            "These classes end up identical, so no concept tells them apart: %s. %s a concept that does.",
            some_of([" = ".join(map(repr, names[:4])) + " = ..." * (len(names) > 4) for names in groups]),
            "Raise size, or add" if is_avoidable else "Add",
        )
    return chosen


def identical_classes(classes: Sequence[str], answers: Array) -> list[list[str]]:
    alike = defaultdict(list)
    for name, row in zip(classes, np.where(np.isnan(answers), -1, answers >= PRESENT), strict=True):
        alike[row.tobytes()].append(name)
    return [names for names in alike.values() if len(names) > 1]


def _best_cover(worth: Array, has: Array, size: int) -> Array:
    """For concepts in the order of their worth."""
    tie_break = np.linspace(0, 1e-4, len(worth))
    result = milp(
        tie_break - 1e3 * (worth - worth.min()) / (np.ptp(worth) or 1),
        integrality=np.ones(len(worth)),
        bounds=Bounds(0, 1),
        constraints=[
            LinearConstraint(csr_array(has, dtype=float), lb=1),
            LinearConstraint(np.ones(len(worth)), size, size),
        ],
        options={"time_limit": _SOLVER_SECONDS, "mip_rel_gap": 0},
    )
    if result.x is None:
        raise InputError(f"No {size} concepts were found among which every class has one. Raise size.")
    if not result.success:
        log.warning("The concepts cover every class, but the search for the best ones ran out of time.")
    return np.flatnonzero(result.x > 0.5)
