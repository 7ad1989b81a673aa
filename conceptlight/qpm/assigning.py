"""From the dense model's statistics to the QPM's fixed head."""

import logging
import math
from bisect import bisect_left
from dataclasses import dataclass

import numpy as np
import torch

from conceptlight import distributed, inference, qp
from conceptlight.arrays import Array
from conceptlight.errors import InputError, require_at_least
from conceptlight.parts.features import PartFeatures
from conceptlight.parts.spreading import spread
from conceptlight.qp.paired_matching import first_paired_assignment
from conceptlight.qp.pairs import checked_pairs, most_pairs
from conceptlight.qp.problem import Problem, check_feasible
from conceptlight.qp.search import check_effort
from conceptlight.qpm.model import DenseModel
from conceptlight.settings import neutral

log = logging.getLogger("conceptlight")


@dataclass(frozen=True)
class AssignSettings:
    """The quadratic program that gives each class its features.

    Args:
        n_features: K, how many features are kept. By default m a class up to 30, and with many classes up to 50.
        n_per_class: m, how many of them each class has. By default 5, or the number of classes if that is less.
        growth: With many classes, the default K is this times the square root of their number.
        bias: Prefer features whose maps peak sharply and away from the border.
        clique_size: Two features count as redundant above the lowest cosine under which so many features can be found.
            By default K. QPM's authors take 50, whatever K is.
        same_part_cost: With parts, the affinity that a class gives up to take a feature on another part, out of 1.
        pair_density: CHiQPM's similar pairs, as a multiple of the number of classes. The two classes of each pair share
            all but one of their features. The paper has 0.5.
        restarts: Independent searches of the solver.
        time_limit: Seconds for the solver to spend instead. The result then depends on the machine.
    """

    n_features: int | None = None
    n_per_class: int | None = None
    growth: float = neutral(3.0)
    bias: bool = neutral(True)
    clique_size: int | None = None
    same_part_cost: float = neutral(0.15)
    pair_density: float = neutral(0.0)
    restarts: int = 8
    time_limit: float | None = None

    def __post_init__(self) -> None:
        require_at_least(0, {"assign.growth": self.growth, "assign.same_part_cost": self.same_part_cost})
        require_at_least(2, {"assign.clique_size": self.clique_size})
        if not 0 <= self.pair_density < math.inf:
            raise InputError(f"assign.pair_density must be 0 or more, not {self.pair_density}. The paper has 0.5.")
        check_effort(self.restarts, self.time_limit, prefix="assign.")

    def sizes(self, n_dense: int, n_classes: int) -> tuple[int, int]:
        """K and m, or an error if no assignment of that size exists."""
        n_per_class = min(5, n_classes) if self.n_per_class is None else self.n_per_class
        # Few classes need room for features of their own. With 5 of 8, six classes differ in one or two.
        roomy = max(math.ceil(min(self.growth * math.sqrt(n_classes), 50)), min(n_per_class * n_classes, 30))
        n_features = min(roomy, n_dense) if self.n_features is None else self.n_features
        check_feasible(n_dense, n_classes, n_features, n_per_class, prefix="assign.")
        if self.pair_density and self.n_pairs(n_classes) > (most := most_pairs(n_classes, n_features, n_per_class)):
            raise InputError(
                f"assign.pair_density {self.pair_density:g} asks for {self.n_pairs(n_classes):,} pairs of classes that "
                f"differ in one feature. With {n_per_class} of {n_features} features, {n_classes} classes can have "
                f"{most:,}. Lower it to {-(-10_000 * most // n_classes) / 10_000:.10g} or less."
            )
        return n_features, n_per_class

    def n_pairs(self, n_classes: int) -> int:
        return math.floor(round(self.pair_density * n_classes, 6))


def assign_features(
    dense: DenseModel,
    batches: inference.Batches,
    settings: AssignSettings,
    seed: int = 0,
    progress: bool = False,
    augmented: inference.Batches | None = None,
) -> tuple[dict[str, torch.Tensor], qp.Solution]:
    """The QPM's buffers, and the solution behind them. Every rank calls this with its share of the training images.

    Args:
        augmented: The same images as training sees them, on which the bias is then measured.
    """
    n_classes, n_dense = dense.class_weights.shape
    settings.sizes(n_dense, n_classes)  # A size that cannot be is refused before the pass.
    statistics = of_bias = _feature_statistics(dense, batches, "train images" if progress else None)
    if settings.bias and augmented is not None:
        of_bias = _feature_statistics(dense, augmented, "augmented images" if progress else None)
    # From rank 0, so that nodes whose arithmetic differs still solve one problem.
    program = distributed.on_first_rank(lambda: _program(statistics, of_bias, settings))
    solution = solved(*program, settings, seed, progress)
    if isinstance(dense.backbone, PartFeatures):
        parts = dense.backbone.part_of.numpy(force=True)
        solution = distributed.on_first_rank(
            lambda: spread(solution, statistics.affinity(), parts, settings.same_part_cost)
        )
    return head_of(statistics.mean(), statistics.std(), solution), solution


def _program(
    statistics: qp.FeatureStatistics, of_bias: qp.FeatureStatistics, settings: AssignSettings
) -> tuple[Array, Array, Array]:
    """The affinity, the redundancy and the bias."""
    affinity = statistics.affinity()
    clique_size = min(settings.clique_size or settings.sizes(*affinity.shape)[0], len(affinity))
    bias = of_bias.bias() if settings.bias else np.zeros(len(affinity))
    return affinity, qp.redundancy(affinity, clique_size), bias


def solved(
    affinity: Array, redundancy: Array, bias: Array, settings: AssignSettings, seed: int, progress: bool
) -> qp.Solution:
    """Every rank takes its share of the restarts, and receives the best solution."""
    n_features, n_per_class = settings.sizes(*affinity.shape)
    log.info("  solving for %d of %d features", n_features, len(affinity))
    pairs = None
    if settings.n_pairs(affinity.shape[1]):
        problem = Problem.from_arrays(affinity, redundancy, bias, n_features, n_per_class)
        pairs = distributed.on_first_rank(lambda: _pairs(problem, settings))
    with distributed.dealing():
        return qp.solve(
            affinity,
            redundancy,
            bias,
            n_features,
            n_per_class,
            settings.time_limit,
            seed,
            pairs=pairs,
            restarts=settings.restarts,
            progress=progress and distributed.rank() == 0,
        )


def _pairs(problem: Problem, settings: AssignSettings) -> Array:
    """The nearest. How they hang together shows only now, and may rule out a number that others could reach."""
    n_classes, sizes = problem.gain.shape[1], (problem.n_features, problem.n_per_class)
    pairs = qp.nearest_pairs(problem.gain, settings.n_pairs(n_classes))

    def are_too_many(count: int) -> bool:
        return first_paired_assignment(problem.gain, *sizes, checked_pairs(pairs[:count], n_classes)) is None

    if are_too_many(len(pairs)):
        count = bisect_left(range(1, len(pairs)), True, key=are_too_many)
        log.warning(
            "Only the nearest %d of %d pairs of classes could be made to differ in one feature, since too many hang "
            "together. For all of them, raise assign.n_features.",
            *(count, len(pairs)),
        )
        return pairs[:count]
    log.info("  %d pairs of similar classes differ in one feature", len(pairs))
    return pairs


def head_of(mean: Array, std: Array, solution: qp.Solution) -> dict[str, torch.Tensor]:
    """A selected feature that no class takes would explain nothing, and is dropped."""
    taken = solution.assignment.any(axis=0)
    selected = solution.selected[taken]
    log.info(
        "  each class has %d of %d features%s, objective %.2f",
        solution.assignment[0].sum(),
        len(selected),
        "" if taken.all() else f" ({(~taken).sum()} more were selected, but no class took them)",
        solution.objective,
    )
    head = {
        "selected": selected,
        "assignment": solution.assignment[:, taken],
        "feature_mean": mean[selected],
        "feature_std": np.where(std > 0, std, 1)[selected],
    }
    return {name: torch.from_numpy(values) for name, values in head.items()}


def _feature_statistics(
    model: DenseModel, batches: inference.Batches, progress: str | None = None
) -> qp.FeatureStatistics:
    """What the quadratic program needs to know of the model's features. Every rank receives the total."""
    n_classes, n_features = model.class_weights.shape
    statistics = qp.FeatureStatistics(n_features, n_classes)
    with inference.evaluating(model):
        for images, labels in inference.on_device_of(model, batches, progress):
            statistics.update(model(images).maps, labels)
    total, *others = distributed.gather(statistics)
    for other in others:
        total.merge(other)
    return total
