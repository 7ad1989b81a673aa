"""Splitting the QPM's features into concepts while it trains."""

import logging

import torch
from lightning import Trainer

from callbacks.base import PeriodicEvaluation, Trainee, predict_split
from conceptlight import distributed
from conceptlight.arrays import Array
from conceptlight.concepts import ConceptSplit
from conceptlight.metrics import concept_metrics
from conceptlight.models.classifiers import QPM
from splitters import Splitter

log = logging.getLogger("conceptlight")


class FeatureSplitting(PeriodicEvaluation):
    """Splits on the training images alone. The ground truth about classes is used only to score the result.

    Attributes:
        split: The latest concepts, the same on every rank.
        step: The training step at which they were found.
    """

    def __init__(
        self, splitter: Splitter, every_n_epochs: int, class_similarity: Array | None, origins: Array | None
    ) -> None:
        super().__init__(every_n_epochs)
        self.splitter = splitter
        self.class_similarity = class_similarity
        self.origins = origins
        self.split: ConceptSplit | None = None
        self.step: int | None = None

    def evaluate(self, trainer: Trainer, module: Trainee) -> dict[str, dict[str, float]]:
        assert isinstance(module.model, QPM)
        train = predict_split(trainer, "train", codes=True)
        assignment = module.model.class_weights.bool()
        with distributed.dealing():
            split = self.splitter.split(
                torch.cat(train.codes, dim=1),
                [block.shape[1] for block in train.codes],
                train.labels,
                train.features,
                assignment,
                progress=trainer.progress_bar_callback is not None and trainer.is_global_zero,
            )
        self.split, self.step = split, trainer.global_step
        log.info("  split %d features into %d concepts", assignment.shape[1], len(split.concept_feature))
        splits = {module.name: ConceptSplit.unsplit(assignment), self.splitter.name: split}
        return {name: concept_metrics(each, self.class_similarity, self.origins) for name, each in splits.items()}
