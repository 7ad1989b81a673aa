"""Evaluating DOT-CBM's concepts while they train: are they right, and are they in the right place?"""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
from lightning import Trainer
from torch import Tensor

from callbacks.base import PeriodicEvaluation, Trainee, datamodule, progress_title
from conceptlight import distributed, inference
from conceptlight.arrays import Array
from conceptlight.dotcbm.concept_set import PRESENT, ConceptSet
from conceptlight.dotcbm.localization import Case, LocalizationSettings, cases_of, localization_metrics
from conceptlight.dotcbm.model import DOTCBM
from conceptlight.parts.marks import Part


class ConceptEvaluation(PeriodicEvaluation):
    """Measures on the test images, each figure beside its baseline. Nothing is selected by the result.

    Args:
        parts: The visible parts of each test image.
        grid: The rows and columns of patches.
    """

    def __init__(
        self,
        concepts: ConceptSet,
        parts: Sequence[Sequence[Part]],
        grid: tuple[int, int],
        settings: LocalizationSettings,
    ) -> None:
        super().__init__(settings.every_n_epochs)
        self.concepts = concepts
        self.parts = parts
        self.grid = grid
        self.settings = settings

    def evaluate(self, trainer: Trainer, module: Trainee) -> dict[str, dict[str, float]]:
        assert isinstance(module.model, DOTCBM)
        data = datamodule(trainer)
        truth = self.concepts.present[data.catalog.labels("test")]
        progress = progress_title(trainer, "test")
        activations, cases = self._look(module.model, data.evaluation_loader("test"), truth, progress)

        class_sizes = np.bincount(data.catalog.labels("train"), minlength=len(self.concepts.present))
        majority = 2 * class_sizes @ self.concepts.present > class_sizes.sum()
        metrics = {
            "concept_accuracy": float(np.mean((activations >= PRESENT) == truth)),
            "majority_concept_accuracy": float(np.mean(majority == truth)),
        }
        activations[[not parts for parts in self.parts]] = -np.inf  # Where no part is marked, no box can be judged.
        for prefix, own in cases.items():
            scores = localization_metrics(own, activations, self.concepts.parts)
            metrics |= {prefix + name: value for name, value in scores.items()}
        return {"dotcbm": metrics}

    def _look(
        self, model: DOTCBM, batches: Any, truth: Array, progress: str | None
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
