"""MonoQPM: split each feature by clustering the activation codes of the images that use it (section 5)."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import get_args

import numpy as np
from torch import Tensor

from conceptlight import distributed
from conceptlight.arrays import Array, ArrayOrTensor, check_shape, checked, checked_labels, device_of, to_numpy
from conceptlight.errors import InputError, require_at_least
from conceptlight.progress import is_showing, progress_bar
from conceptlight.qpm.concepts import ConceptSplit, FeatureDetail
from splitters.base import Splitter, codes_of_part
from splitters.clustering.breaks import jenks_partitions
from splitters.clustering.feature_codes import FeatureCodes
from splitters.clustering.gram import each_of, sharing_threads
from splitters.clustering.mixture import Clusters, fit_mixture, of_least_bic
from splitters.clustering.projection import (
    Spectrum,
    UnsplittableError,
    choose_depth,
    discriminants,
    participation_ratio,
)


@dataclass(frozen=True, kw_only=True)
class MonoQPMSplitter(Splitter):
    """The paper's method. The defaults are those behind its published figures.

    Each ablation is a subclass that replaces one step.

    Args:
        spectrum: What the participation ratio is taken of. The paper's text says eigenvalues.
        max_concepts: The most concepts tried for one feature. Half its classes, rounded up, is a second limit.
        depth_images: The most images that the depth is chosen on.
        seed: Chooses those images, and whatever an ablation draws.
    """

    spectrum: Spectrum = "singular_values"
    max_concepts: int = 30
    depth_images: int = 5000
    seed: int = 0

    def __post_init__(self) -> None:
        require_at_least(1, {"monoqpm.max_concepts": self.max_concepts})
        require_at_least(2, {"monoqpm.depth_images": self.depth_images})
        require_at_least(0, {"monoqpm.seed": self.seed})
        if self.spectrum not in get_args(Spectrum):
            raise InputError(f"spectrum must be {' or '.join(get_args(Spectrum))}, not {self.spectrum!r}.")

    def split(
        self,
        codes: ArrayOrTensor,
        layer_widths: ArrayOrTensor | Sequence[int],
        labels: ArrayOrTensor,
        features: ArrayOrTensor,
        assignment: ArrayOrTensor,
    ) -> ConceptSplit:
        device = device_of(codes, features)
        assignment = checked("assignment", assignment, (None, None), bool)
        features = checked("features", features, (None, assignment.shape[1]))
        if not len(features):
            raise InputError("features has no row. Splitting needs the training images.")
        labels = checked_labels("labels", labels, len(features), len(assignment))
        widths = [int(width) for width in layer_widths]
        if min(widths, default=0) < 1:
            raise InputError(f"layer_widths must be one or more positive numbers, not {widths}.")
        matrix = codes if isinstance(codes, Tensor | np.ndarray) else np.asarray(codes)
        check_shape("codes", matrix, (len(features), sum(widths)))
        whole = FeatureCodes.of(matrix, device)
        return self._split_all(lambda feature, rows: whole.some(rows), widths, labels, features, assignment)

    def split_by_part(
        self, codes: Array, layer_widths: Array, labels: Array, features: ArrayOrTensor, assignment: Array, parts: Array
    ) -> ConceptSplit:
        """Each feature is examined once."""

        def codes_of(feature: int, rows: Array) -> FeatureCodes:
            return FeatureCodes.of(codes_of_part(codes, layer_widths, parts[feature]), device_of(features)).some(rows)

        return self._split_all(codes_of, layer_widths.tolist(), labels, to_numpy(features), assignment, by_part=True)

    def _split_all(
        self,
        codes_of: Callable[[int, Array], FeatureCodes],
        widths: list[int],
        labels: Array,
        features: Array,
        assignment: Array,
        by_part: bool = False,
    ) -> ConceptSplit:
        """`codes_of` gives, for a feature and the rows of some of its images, what is to be clustered."""
        correct = ConceptSplit.unsplit(assignment).predicted(features) == labels

        def examine(feature: int) -> tuple[Array, FeatureDetail | str]:
            classes = assignment[:, feature]
            rows = np.flatnonzero(correct & classes[labels])
            try:
                return self._split_feature(codes_of(feature, rows), widths, rows, labels[rows], classes, by_part)
            except UnsplittableError as reason:
                return classes[:, None], str(reason)

        bar = progress_bar(self.name, range(assignment.shape[1]), show=is_showing(), unit="feature")
        with sharing_threads():
            owners, notes = zip(*distributed.deal(examine, bar), strict=True)
        left_whole = {feature: note for feature, note in enumerate(notes) if isinstance(note, str)}
        details = {feature: note for feature, note in enumerate(notes) if feature not in left_whole}
        return replace(ConceptSplit.of_owners(owners, features, left_whole), details=details)

    def _split_feature(
        self, codes: FeatureCodes, widths: list[int], rows: Array, labels: Array, classes: Array, by_part: bool
    ) -> tuple[Array, FeatureDetail]:
        """bool [C, concepts], from the correctly classified images of the feature's classes (bool [C])."""
        if classes.sum() < 3:
            raise UnsplittableError("it has fewer than three classes")
        seen = np.unique(labels)
        if len(seen) < 2:
            raise UnsplittableError("fewer than two of its classes have a correctly classified training image")
        ratios = self._ratios(codes, widths)
        depth = self._depth(ratios, widths, by_part)
        points = self._project(codes.first(sum(widths[: depth + 1])), labels, ratios[depth])
        most = min(self.max_concepts, math.ceil(classes.sum() / 2), len(np.unique(points[:, 0])))
        clusters = self._cluster(points, most)

        # Equation 14.
        class_means = np.stack([clusters.probabilities[labels == label].mean(axis=0) for label in seen])
        joins = class_means >= 1 / (2 * len(clusters.means))
        is_concept = np.asarray(joins.any(axis=0))
        # A class with no image here owns every concept: nothing speaks for lowering its logit.
        owns = np.repeat(classes[:, None], is_concept.sum(), axis=1)
        owns[seen] = joins[:, is_concept]
        clusters = clusters._replace(probabilities=clusters.probabilities.astype(np.float32))  # They are only drawn.
        return owns, FeatureDetail(
            rows, points[:, 0], is_concept=is_concept, ratios=np.array(ratios), depth=depth, **clusters._asdict()
        )

    def _ratios(self, codes: FeatureCodes, widths: list[int]) -> list[int]:
        if len(codes) > self.depth_images:
            codes = codes.some(np.random.default_rng(self.seed).choice(len(codes), self.depth_images, replace=False))
        ratios = [*each_of(lambda block: participation_ratio(block, self.spectrum), codes.read().split(widths, dim=1))]
        if not any(ratios):
            raise UnsplittableError("its codes are constant")
        return ratios

    def _depth(self, ratios: list[int], widths: list[int], by_part: bool) -> int:
        """The last block to use.

        Under one part the ratio peaks in the first blocks, which cannot even tell a bird from a car, so all are used.
        """
        return int(np.flatnonzero(ratios)[-1]) if by_part else choose_depth(ratios)

    def _project(self, codes: FeatureCodes, labels: Array, ratio: int) -> Array:
        """[n, 1], given the participation ratio of the last block in `codes`."""
        return discriminants(codes, labels, n_components=ratio)

    def _cluster(self, points: Array, most: int) -> Clusters:
        values = points[:, 0]
        return of_least_bic([fit_mixture(values, groups) for groups in jenks_partitions(values, most)], points)
