"""Splitting the QPM's features into concepts while it trains."""

import logging
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from lightning import Trainer

from callbacks.base import PeriodicEvaluation, Trainee, datamodule, progress_title
from conceptlight import distributed, progress
from conceptlight.arrays import Array
from conceptlight.io import row_file
from conceptlight.metrics import concept_metrics
from conceptlight.models.adapter import Adapter
from conceptlight.qpm import interpretability
from conceptlight.qpm.concepts import ConceptSplit
from conceptlight.qpm.model import QPM
from conceptlight.qpm.recording import keep_codes, record_codes
from conceptlight.runs.study import GroundTruth, Training
from splitters import Splitter

log = logging.getLogger("conceptlight")


class FeatureSplitting(PeriodicEvaluation):
    """Splits on the training images alone. The ground truth about classes is used only to score the result.

    Args:
        codes_file: Is written anew at each split.

    Attributes:
        splits: The latest concepts under each splitter's name, the same on every rank.
        training: What they were found in.
        step: The training step at which they were found.
    """

    def __init__(
        self,
        splitters: Sequence[Splitter],
        every_n_epochs: int,
        truth: GroundTruth,
        dense_weights: Array,
        codes_file: Path,
    ) -> None:
        super().__init__(every_n_epochs)
        self.splitters = splitters
        self.truth = truth
        self.dense_weights = dense_weights
        self.codes_file = codes_file
        self.splits: dict[str, ConceptSplit] = {}
        self.training: Training | None = None
        self.step: int | None = None

    def evaluate(self, trainer: Trainer, module: Trainee) -> dict[str, dict[str, float]]:
        assert isinstance(module.model, QPM)
        self.training, self.splits = None, {}  # Or the last split's file and details would keep their room.
        self.training = train = self._answers(trainer, module.model)
        # The splitter works on the device that they are on.
        features = torch.from_numpy(train.features).to(module.model.selected.device)

        def split() -> dict[str, ConceptSplit]:
            given = train.codes, train.layer_widths, train.labels, features, train.assignment
            return {each.name: each.split(*given) for each in self.splitters}

        with progress.showing(bool(trainer.progress_bar_callback) and trainer.is_global_zero):
            if all(distributed.gather(train.codes.size > 0)):
                with distributed.dealing():
                    self.splits = split()
            else:
                log.info("  rank 0 splits alone, since not every node sees the run folder")
                self.splits = distributed.on_first_rank(split)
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
        """The codes are empty on a rank that does not see their file."""
        data, title = datamodule(trainer), progress_title(trainer, "train")
        loader = data.evaluation_loader("train")
        if isinstance(qpm.backbone, Adapter):
            recorded = keep_codes(qpm, loader, data.codes(), data.code_widths, self.codes_file, title)
        else:
            recorded = record_codes(qpm, loader, self.codes_file, title)
        codes = row_file.open_on_each_rank(self.codes_file)
        assignment = qpm.assignment.numpy(force=True)
        return Training(np.empty(0) if codes is None else codes, *recorded, assignment, self.dense_weights)

    def _readability(self, train: Training) -> dict[str, float]:
        metrics = {
            "class_independence": interpretability.class_independence(train.features, train.labels),
            "contrastiveness": interpretability.contrastiveness(train.features),
        }
        if (attributes := self.truth.attributes) is not None:
            metrics["structural_grounding"] = interpretability.structural_grounding(train.assignment, attributes)
        return metrics
