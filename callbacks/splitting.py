"""Splitting the QPM's features into concepts while it trains."""

import logging
from collections.abc import Sequence

import torch
from lightning import Trainer

from callbacks.base import PeriodicEvaluation, Trainee, predict_split
from conceptlight import distributed, interpretability, progress
from conceptlight.arrays import Array
from conceptlight.concepts import ConceptSplit
from conceptlight.metrics import concept_metrics
from conceptlight.models.classifiers import QPM
from conceptlight.study import GroundTruth, Training
from splitters import Splitter

log = logging.getLogger("conceptlight")


class FeatureSplitting(PeriodicEvaluation):
    """Splits on the training images alone. The ground truth about classes is used only to score the result.

    Attributes:
        splits: The latest concepts under each splitter's name, the same on every rank.
        training: What they were found in.
        step: The training step at which they were found.
    """

    def __init__(
        self, splitters: Sequence[Splitter], every_n_epochs: int, truth: GroundTruth, dense_weights: Array
    ) -> None:
        super().__init__(every_n_epochs)
        self.splitters = splitters
        self.truth = truth
        self.dense_weights = dense_weights
        self.splits: dict[str, ConceptSplit] = {}
        self.training: Training | None = None
        self.step: int | None = None

    def evaluate(self, trainer: Trainer, module: Trainee) -> dict[str, dict[str, float]]:
        assert isinstance(module.model, QPM)
        self.training = None  # Or the codes of two epochs would be held at once.
        self.training = train = self._answers(trainer, module.model)
        with distributed.dealing(), progress.showing(bool(trainer.progress_bar_callback) and trainer.is_global_zero):
            self.splits = {
                each.name: each.split(train.codes, train.layer_widths, *train.answers) for each in self.splitters
            }
        self.step = trainer.global_step
        n_concepts = len(self.splits[self.splitters[0].name].concept_feature)
        log.info("  split %d features into %d concepts", train.assignment.shape[1], n_concepts)
        splits = {module.name: ConceptSplit.unsplit(train.assignment), **self.splits}
        results = {
            name: concept_metrics(each, self.truth.similarity, self.truth.origins) for name, each in splits.items()
        }
        results[module.name] |= self._readability(train)
        return results

    def _answers(self, trainer: Trainer, qpm: QPM) -> Training:
        train = predict_split(trainer, "train", codes=True)
        widths = torch.tensor([block.shape[1] for block in train.codes])
        tensors = torch.cat(train.codes, dim=1), widths, train.labels, train.features, qpm.assignment.cpu()
        codes, layer_widths, labels, features, assignment = (each.numpy() for each in tensors)
        return Training(codes, layer_widths, labels, features, assignment, self.dense_weights)

    def _readability(self, train: Training) -> dict[str, float]:
        metrics = {
            "class_independence": interpretability.class_independence(train.features, train.labels),
            "contrastiveness": interpretability.contrastiveness(train.features),
        }
        if (attributes := self.truth.attributes) is not None:
            metrics["structural_grounding"] = interpretability.structural_grounding(train.assignment, attributes)
        return metrics
