"""Splitting the QPM's features into concepts while it trains."""

import logging
from collections.abc import Sequence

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
        splits: The latest concepts under each splitter's name, the same on every rank.
        step: The training step at which they were found.
    """

    def __init__(
        self, splitters: Sequence[Splitter], every_n_epochs: int, class_similarity: Array | None, origins: Array | None
    ) -> None:
        super().__init__(every_n_epochs)
        self.splitters = splitters
        self.class_similarity = class_similarity
        self.origins = origins
        self.splits: dict[str, ConceptSplit] = {}
        self.step: int | None = None

    def evaluate(self, trainer: Trainer, module: Trainee) -> dict[str, dict[str, float]]:
        assert isinstance(module.model, QPM)
        train = predict_split(trainer, "train", codes=True)
        assignment = module.model.class_weights.bool()
        inputs = torch.cat(train.codes, dim=1), [block.shape[1] for block in train.codes], train.labels, train.features
        progress = trainer.progress_bar_callback is not None and trainer.is_global_zero
        with distributed.dealing():
            self.splits = {each.name: each.split(*inputs, assignment, progress=progress) for each in self.splitters}
        self.step = trainer.global_step
        n_concepts = len(self.splits[self.splitters[0].name].concept_feature)
        log.info("  split %d features into %d concepts", assignment.shape[1], n_concepts)
        splits = {module.name: ConceptSplit.unsplit(assignment), **self.splits}
        return {name: concept_metrics(each, self.class_similarity, self.origins) for name, each in splits.items()}
