"""Evaluating each model as a classifier and as a conformal predictor while it trains."""

from dataclasses import dataclass

from lightning import Trainer

from callbacks.base import PeriodicEvaluation, Trainee, datamodule, predict_split
from callbacks.splitting import FeatureSplitting
from conceptlight.errors import require_at_least, require_share
from conceptlight.metrics import classification_metrics, prediction_metrics
from conceptlight.runs.study import HeldOut
from conceptlight.settings import harmless


@dataclass(frozen=True)
class ConformalSettings:
    """Conformal evaluation.

    Args:
        alpha: The share of sets that may miss the true class. Coverage and set size are reported at it.
        randomized: Randomise APS, as the published figures do. False gives the score that the paper prints.
        every_n_epochs: Epochs between two points of the curves; 0 for none. The final model is always evaluated.
    """

    alpha: float = 0.1
    randomized: bool = True
    every_n_epochs: int = harmless(4)

    def __post_init__(self) -> None:
        require_share({"conformal.alpha": self.alpha})
        require_at_least(0, {"conformal.every_n_epochs": self.every_n_epochs})

    def measure(self, logits: HeldOut, seed: int) -> dict[str, float]:
        return prediction_metrics(*logits, alpha=self.alpha, seed=seed, randomized=self.randomized)


class ConformalEvaluation(PeriodicEvaluation):
    """Calibrates on the calibration images and measures on the test images. Nothing is selected by the result.

    Given `splitting`, which must come earlier among the callbacks, it also evaluates the split models whenever the
    concepts are those of the current weights.

    Attributes:
        logits: The latest, of the model that is trained.
        features: Likewise.
    """

    logits: HeldOut
    features: HeldOut

    def __init__(self, settings: ConformalSettings, seed: int, splitting: FeatureSplitting | None = None) -> None:
        super().__init__(settings.every_n_epochs)
        self.settings = settings
        self.seed = seed
        self.splitting = splitting

    def evaluate(self, trainer: Trainer, module: Trainee) -> dict[str, dict[str, float]]:
        calibration, test = predict_split(trainer, "calibration"), predict_split(trainer, "test")
        self.logits = HeldOut(calibration.logits, calibration.labels, test.logits, test.labels)
        self.features = HeldOut(calibration.features, calibration.labels, test.features, test.labels)
        results = {module.name: self.settings.measure(self.logits, self.seed)}
        if not test.diversity.isnan().any():
            results[module.name]["sid5"] = test.diversity.double().mean().item()
        if self.splitting and self.splitting.step == trainer.global_step:
            for name, split in self.splitting.splits.items():
                results[name] = self.settings.measure(self.features.through(split.logits), self.seed)
        if datamodule(trainer).catalog.of("shifted"):
            shifted = predict_split(trainer, "shifted")
            for metrics in results.values():  # Splitting keeps the top-1.
                metrics["shifted_accuracy"] = classification_metrics(shifted.logits, shifted.labels)["accuracy"]
        return results
