"""Evaluating DOT-CBM's concepts while they train: are they right, and are they in the right place?"""

from lightning import Trainer

from callbacks.base import PeriodicEvaluation, Trainee, batches_of, shows_progress
from conceptlight.dotcbm.evaluation import ConceptTest
from conceptlight.dotcbm.model import DOTCBM


class ConceptEvaluation(PeriodicEvaluation):
    """Draws the curves of `test`, on the datamodule's test images."""

    def __init__(self, test: ConceptTest) -> None:
        super().__init__(test.settings.every_n_epochs, at_end=False)
        self.test = test

    def evaluate(self, trainer: Trainer, module: Trainee, is_final: bool) -> dict[str, float]:
        assert isinstance(module.model, DOTCBM)
        return self.test.measure(module.model, batches_of(trainer, "test"), shows_progress(trainer))[0]
