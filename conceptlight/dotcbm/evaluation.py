"""Measuring DOT-CBM's concepts: are they right, and are they in the right place?"""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from torch import Tensor

from conceptlight import distributed, inference
from conceptlight.arrays import Array
from conceptlight.dotcbm.concept_set import PRESENT, ConceptSet
from conceptlight.dotcbm.grounded import GroundedCBM
from conceptlight.dotcbm.image_labels import within_class_auc
from conceptlight.dotcbm.localization import Case, LocalizationSettings, cases_of, further_metrics, localization_metrics
from conceptlight.dotcbm.model import DOTCBM
from conceptlight.metrics import keyed
from conceptlight.parts.marks import Part


@dataclass(frozen=True, eq=False)
class ConceptTest:
    """Measures on the test images, each figure beside its baseline. Nothing is selected by the result.

    Args:
        class_sizes: [C], the training images of each class.
        labels: Of the test images.
        parts: The visible parts of each test image.
        grid: The rows and columns of patches.
        shown: The concepts whose place is known, so that users see their heatmaps.
        own: [N, M], the test images' own concepts, and NaN where they are unknown.
    """

    concepts: ConceptSet
    class_sizes: Array
    labels: Sequence[int]
    parts: Sequence[Sequence[Part]]
    grid: tuple[int, int]
    settings: LocalizationSettings
    shown: Collection[int] = ()
    own: Array | None = None

    @cached_property
    def truth(self) -> Array:
        """[N, M]: the image's own value where it has one, and else its class's."""
        rows = self.concepts.values[list(self.labels)]
        return rows if self.own is None else np.where(np.isnan(self.own), rows, self.own)

    def measure(
        self, model: DOTCBM | GroundedCBM, batches: inference.Batches, progress: bool = False
    ) -> tuple[dict[str, float], Array]:
        """The metrics and the activations [N, M]. Every rank calls this, with its share of the test images."""
        activations, cases = self._look(model, batches, "test images" if progress else None)
        metrics = self._of_the_values(activations)
        # Where no part is marked, no box can be judged.
        judged = np.where(np.array([bool(parts) for parts in self.parts])[:, None], activations, -np.inf)
        for prefix, own in cases.items():
            scores = localization_metrics(own, judged, self.concepts.parts)
            metrics |= {prefix + name: value for name, value in scores.items()}
        metrics |= further_metrics(cases[""], judged, self.concepts.parts, self.shown)
        return keyed("dotcbm", metrics), activations

    def _of_the_values(self, activations: Array) -> dict[str, float]:
        found, rows, truth = activations >= PRESENT, self.concepts.present[list(self.labels)], self.truth >= PRESENT
        majority = 2 * self.class_sizes @ self.concepts.present > self.class_sizes.sum()
        known = np.zeros_like(found) if self.own is None else ~np.isnan(self.own)
        counted = known if known.any() else np.ones_like(found)
        metrics = {
            "class_row_agreement": float(np.mean(found == rows)),
            "concept_accuracy": float(np.mean((found == truth)[counted])),
            "majority_concept_accuracy": float(np.mean((majority == truth)[counted])),
        }
        if known.any():
            metrics["recited_concept_accuracy"] = float(np.mean((rows == truth)[known]))
            if (
                area := within_class_auc(activations, known & truth, known & ~truth, np.array(self.labels))
            ) is not None:
                metrics["within_class_auc"] = area
        return metrics

    def _look(
        self, model: DOTCBM | GroundedCBM, batches: inference.Batches, progress: str | None
    ) -> tuple[Array, dict[str, list[Case]]]:
        """The activations [N, M] and the cases of each kind of heatmap. Heatmaps are judged as they come, not kept."""
        activations, present = list[Tensor](), self.truth >= PRESENT
        cases = defaultdict[str, list[Case]](list)
        images = iter(distributed.share(len(present)))
        with inference.evaluating(model):
            for tokens, _ in inference.on_device_of(model, batches, progress):
                output = model(tokens)
                activations += output.features.cpu()
                kinds = {"": output.maps, "prior_": model.baseline_heatmap(tokens)[:, None]}
                if isinstance(model, DOTCBM) and not model.settings.transport:
                    kinds["rollout_"] = tokens.rollout[:, None]
                kinds = {key: maps.cpu().expand_as(output.maps).unflatten(2, self.grid) for key, maps in kinds.items()}
                for row, image in zip(range(len(output.maps)), images, strict=False):
                    for prefix, maps in kinds.items():
                        cases[prefix] += cases_of(
                            image, maps[row], present[image], self.concepts.parts, self.parts[image], self.settings
                        )
        everyones = defaultdict[str, list[Case]](list)
        for share in distributed.gather(cases):
            for prefix, own in share.items():
                everyones[prefix] += own
        shares = distributed.gather([row.numpy() for row in activations])
        return np.stack([row for share in shares for row in share]), everyones
