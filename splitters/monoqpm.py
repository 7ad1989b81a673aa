"""MonoQPM: split each feature by clustering the activation codes of the images that use it (section 5)."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import get_args

import numpy as np
from threadpoolctl import threadpool_limits

from conceptlight import distributed
from conceptlight.arrays import Array, ArrayOrTensor, checked, checked_labels
from conceptlight.concepts import ConceptSplit
from conceptlight.errors import InputError, require_at_least
from conceptlight.progress import progress_bar
from splitters.base import Splitter
from splitters.mixture import memberships
from splitters.projection import Spectrum, UnsplittableError, choose_depth, discriminant, participation_ratio

_IMAGES_WORTH_THREADS = 1000  # Smaller decompositions run faster on one.


@dataclass(frozen=True, kw_only=True)
class MonoQPMSplitter(Splitter):
    """The paper's method. The defaults are those behind its published figures.

    Args:
        spectrum: What the participation ratio is taken of. The paper's text says eigenvalues.
        max_concepts: The most concepts tried for one feature. Half its classes, rounded up, is a second limit.
        depth_images: The most images that the depth is chosen on.
        seed: Chooses those images. Nothing else is random.
    """

    name = "monoqpm"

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
        *,
        progress: bool = False,
    ) -> ConceptSplit:
        assignment = checked("assignment", assignment, (None, None), bool)
        features = checked("features", features, (None, assignment.shape[1]))
        if not len(features):
            raise InputError("features has no row. Splitting needs the training images.")
        labels = checked_labels("labels", labels, len(features), len(assignment))
        widths = [int(width) for width in layer_widths]
        if min(widths, default=0) < 1:
            raise InputError(f"layer_widths must be one or more positive numbers, not {widths}.")
        codes = checked("codes", codes, (len(features), sum(widths)))
        correct = ConceptSplit.unsplit(assignment).logits(features).argmax(axis=1) == labels

        def examine(classes: Array) -> tuple[Array, str]:
            rows = correct & classes[labels]
            try:
                with threadpool_limits(None if rows.sum() >= _IMAGES_WORTH_THREADS else 1):
                    return self._split_feature(codes[rows], widths, labels[rows], classes), ""
            except UnsplittableError as reason:
                return classes[:, None], str(reason)

        results = distributed.deal(examine, progress_bar("splitter", assignment.T, show=progress, unit="feature"))
        owners, reasons = zip(*results, strict=True)
        left_whole = {feature: reason for feature, reason in enumerate(reasons) if reason}
        return ConceptSplit.of_owners(owners, features, left_whole)

    def _split_feature(self, codes: Array, widths: list[int], labels: Array, classes: Array) -> Array:
        """bool [C, concepts], from the correctly classified images of the feature's classes (bool [C])."""
        if classes.sum() < 3:
            raise UnsplittableError("it has fewer than three classes")
        seen = np.unique(labels)
        if len(seen) < 2:
            raise UnsplittableError("fewer than two of its classes have a correctly classified training image")
        values = self._project(codes, widths, labels)
        probabilities = memberships(values, min(self.max_concepts, math.ceil(classes.sum() / 2)))

        # Equation 14.
        class_means = np.stack([probabilities[labels == label].mean(axis=0) for label in seen])
        joins = class_means >= 1 / (2 * probabilities.shape[1])
        joins = joins[:, joins.any(axis=0)]
        # A class with no image here owns every concept: nothing speaks for lowering its logit.
        owns = np.repeat(classes[:, None], joins.shape[1], axis=1)
        owns[seen] = joins
        return owns

    def _project(self, codes: Array, widths: list[int], labels: Array) -> Array:
        sample = codes
        if len(codes) > self.depth_images:
            sample = codes[np.random.default_rng(self.seed).choice(len(codes), self.depth_images, replace=False)]
        ends = np.cumsum(widths)
        ratios = [participation_ratio(block, self.spectrum) for block in np.split(sample, ends[:-1], axis=1)]
        if not any(ratios):
            raise UnsplittableError("its codes are constant")
        depth = choose_depth(ratios)
        return discriminant(codes[:, : ends[depth]], labels, n_components=ratios[depth])
