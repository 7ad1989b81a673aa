"""Measuring DOT-CBM's concepts: are they right, and are they in the right place?"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from conceptlight import distributed, inference
from conceptlight.arrays import Array
from conceptlight.dotcbm.concept_set import PRESENT, ConceptSet
from conceptlight.dotcbm.localization import Case, LocalizationSettings, cases_of, localization_metrics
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
    """

    concepts: ConceptSet
    class_sizes: Array
    labels: Sequence[int]
    parts: Sequence[Sequence[Part]]
    grid: tuple[int, int]
    settings: LocalizationSettings

    def measure(self, model: DOTCBM, batches: inference.Batches, progress: bool = False) -> dict[str, float]:
        """Every rank calls this, with its share of the test images."""
        truth = self.concepts.present[list(self.labels)]
        activations, cases = self._look(model, batches, truth, "test images" if progress else None)
        majority = 2 * self.class_sizes @ self.concepts.present > self.class_sizes.sum()
        metrics = {
            "concept_accuracy": float(np.mean((activations >= PRESENT) == truth)),
            "majority_concept_accuracy": float(np.mean(majority == truth)),
        }
        activations[[not parts for parts in self.parts]] = -np.inf  # Where no part is marked, no box can be judged.
        for prefix, own in cases.items():
            scores = localization_metrics(own, activations, self.concepts.parts)
            metrics |= {prefix + name: value for name, value in scores.items()}
        return keyed("dotcbm", metrics)

    def _look(
        self, model: DOTCBM, batches: inference.Batches, truth: Array, progress: str | None
    ) -> tuple[Array, dict[str, list[Case]]]:
        """The activations [N, M] and the cases of each kind of heatmap. Heatmaps are judged as they come, not kept."""
        activations: list[Tensor] = []
        cases = defaultdict[str, list[Case]](list)
        images = iter(distributed.share(len(truth)))
        with inference.evaluating(model):
            for tokens, _ in inference.on_device_of(model, batches, progress):
                match = model.match(tokens)
                activations += match.logits.sigmoid().cpu()
                kinds = {"": match.heatmaps, "prior_": model.baseline_heatmap(tokens)[:, None]}
                if not model.settings.transport:
                    kinds["rollout_"] = tokens.rollout[:, None]
                kinds = {
                    prefix: maps.cpu().expand_as(match.heatmaps).unflatten(2, self.grid)
                    for prefix, maps in kinds.items()
                }
                for row, image in zip(range(len(match.logits)), images, strict=False):
                    for prefix, maps in kinds.items():
                        cases[prefix] += cases_of(
                            image, maps[row], truth[image], self.concepts.parts, self.parts[image], self.settings
                        )
        everyones = defaultdict[str, list[Case]](list)
        for share in distributed.gather(cases):
            for prefix, own in share.items():
                everyones[prefix] += own
        shares = distributed.gather([row.numpy() for row in activations])
        return np.stack([row for share in shares for row in share]), everyones
