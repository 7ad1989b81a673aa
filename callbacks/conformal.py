"""Evaluating each model as a classifier and as a conformal predictor while it trains."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from lightning import LightningModule, Trainer
from torch import Tensor

from callbacks.base import PeriodicEvaluation, Trainee, batches_of, datamodule, shows_progress
from callbacks.splitting import FeatureSplitting
from conceptlight import conformal
from conceptlight.arrays import Array
from conceptlight.conformal.held_out import Evaluated, evaluate_model
from conceptlight.conformal.measures import Measures
from conceptlight.conformal.tuning import USUAL_SCORE, Tuning
from conceptlight.errors import InputError, require_at_least, require_share
from conceptlight.metrics import scores_by_name
from conceptlight.models.linear import Output
from conceptlight.qpm.concepts import ConceptSplit
from conceptlight.runs.study import HeldOut
from conceptlight.settings import harmless, neutral, settings_of


@dataclass(frozen=True)
class ConformalSettings:
    """Conformal evaluation.

    Args:
        alpha: The share of sets that may miss the true class. Coverage and set size are reported at it.
        randomized: Randomise APS, as the published figures do. False gives the score that the paper prints.
        score: The one that the model's sets are made by when none is named. Only a CHiQPM has "hierarchical".
        fitted: In `fit`, choose each score's temperature, and how far a split reaches the logits, on folds of the
            training images or on the validation images. False keeps temperature 1 and whole splits, as in the papers.
        every_n_epochs: Epochs between two points of the curves; 0 for none. The final model is always evaluated.
    """

    alpha: float = 0.1
    randomized: bool = True
    score: Literal["thr", "aps", "raps", "saps", "hierarchical"] = neutral(USUAL_SCORE)
    fitted: bool = neutral(False)
    every_n_epochs: int = harmless(4)

    def __post_init__(self) -> None:
        require_share({"conformal.alpha": self.alpha})
        require_at_least(0, {"conformal.every_n_epochs": self.every_n_epochs})

    def measures(self, seed: int, similarity: Array | None = None) -> Measures:
        return Measures(self.alpha, self.randomized, seed, similarity, Tuning(self.score))


class ConformalEvaluation(PeriodicEvaluation):
    """Calibrates on the calibration images and measures on the test images. Nothing is selected by the result.

    Beside a `FeatureSplitting`, in either order, it also evaluates the split models whenever both are due.

    Args:
        calibration: Images that nothing was trained or selected on. By default those of the Trainer's datamodule.
        test: Further such images. By default the datamodule's, or in `Trainer.test` those that it is given.
        seed: Of the noise in APS.
    """

    def __init__(
        self,
        calibration: Iterable[Any] | None = None,
        test: Iterable[Any] | None = None,
        settings: ConformalSettings | Mapping[str, Any] | None = None,
        *,
        seed: int = 0,
        at_end: bool = True,
    ) -> None:
        self.settings = settings_of(ConformalSettings(), settings)
        super().__init__(self.settings.every_n_epochs, at_end)
        self.calibration = calibration
        self.test = test
        self.seed = seed
        self._latest: Evaluated | None = None
        self._models: dict[str, ConceptSplit | None] = {}
        self._noise = np.random.default_rng([seed, 1])

    def check(self, trainer: Trainer, module: Trainee) -> None:
        if datamodule(trainer) is None and None in (self.calibration, self._test_loader(trainer)):
            raise InputError("ConformalEvaluation needs held-out images. Pass two loaders, `calibration` and `test`.")
        self._refuse_overlap([self.test])

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._refuse_overlap([trainer.train_dataloader, trainer.val_dataloaders])

    def on_test_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._refuse_overlap([self._test_loader(trainer)])

    def _refuse_overlap(self, others: list[Any]) -> None:
        images = getattr(self.calibration, "dataset", self.calibration)
        if images is not None and any(getattr(each, "dataset", each) is images for each in others):
            raise InputError(
                "calibration must hold images that no other loader has, for training, validation or test. "
                "Otherwise coverage means nothing."
            )

    def _test_loader(self, trainer: Trainer) -> Any:
        """In `setup`, the Trainer has yet to ask for its loaders."""
        if self.test is not None or datamodule(trainer) or trainer.state.fn != "test":
            return self.test
        return trainer.test_dataloaders or []

    def evaluate(self, trainer: Trainer, module: Trainee, is_final: bool) -> dict[str, float]:
        splits: dict[str, ConceptSplit] = {}
        for each in trainer.callbacks:  # type: ignore[attr-defined]
            if isinstance(each, FeatureSplitting) and each.catch_up(trainer, is_final):
                splits |= each.splits
        loaders = {"calibration": self.calibration, "test": self._test_loader(trainer)}
        if self.test is None and (data := datamodule(trainer)) and data.catalog.of("shifted"):
            loaders["shifted"] = None
        batches = {split: batches_of(trainer, split, loader) for split, loader in loaders.items()}
        data = datamodule(trainer)
        measures = self.settings.measures(self.seed, data.catalog.set_similarity() if data else None)
        self._latest = evaluate_model(module.name, module.model, batches, measures, splits, shows_progress(trainer))
        self._models = {module.name: None, **splits}
        return self._latest.metrics

    def logits(self, model: str | None = None) -> HeldOut:
        """The latest on the held-out images. `model` is a splitter's name, or by default the module's own."""
        latest, split = self._find(model)
        return latest.features.through(split.logits) if split else latest.logits

    def sets(
        self, output: Output, model: str | None = None, *, score: str = "aps", alpha: float | None = None
    ) -> Array:
        """bool [B, C]: the prediction sets for the module's `output` on new images, by the latest calibration.

        Args:
            model: As in `logits`.
            score: As in `conformal.scores`.
            alpha: By default, that of the settings.
        """
        if not isinstance(output, Output):
            raise InputError("sets takes the output for one batch, such as trainer.predict(...)[0].")
        split, held_out = self._find(model)[1], self.logits(model)
        score = scores_by_name(self.settings.randomized).get(score, score)
        labels = held_out.calibration_labels.numpy()
        known = conformal.scores(held_out.calibration, score, np.random.default_rng(self.seed).random(len(labels)))
        calibration = conformal.Calibration(known[np.arange(len(labels)), labels])
        logits: Tensor = split.logits(output.features.detach().cpu()) if split else output.logits.detach().cpu()
        # The noise must be new for each image, or the guarantee would not hold for a stream of single ones.
        scores = conformal.scores(logits, score, self._noise.random(len(logits)))
        return calibration.sets(scores, self.settings.alpha if alpha is None else alpha)

    def _find(self, model: str | None) -> tuple[Evaluated, ConceptSplit | None]:
        if self._latest is None:
            raise InputError(
                "ConformalEvaluation has not calibrated in this process. Give it to a Trainer, and call fit or test. "
                "After ddp_spawn or ddp_fork, whose processes take their results with them, test on one device."
            )
        if model is not None and model not in self._models:
            raise InputError(f"model cannot be {model!r}. These were calibrated: {', '.join(self._models)}.")
        return self._latest, self._models.get(model or "")
