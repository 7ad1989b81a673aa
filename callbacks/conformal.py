"""Evaluating each model as a classifier and as a conformal predictor while it trains."""

from dataclasses import asdict, dataclass

from lightning import Trainer
from torch import Tensor

from callbacks.base import PeriodicEvaluation, Trainee, datamodule, predict_split
from callbacks.splitting import FeatureSplitting
from conceptlight import conformal
from conceptlight.errors import require_at_least, require_share
from conceptlight.inference import Predictions
from conceptlight.metrics import classification_metrics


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
    every_n_epochs: int = 4

    def __post_init__(self) -> None:
        require_share({"conformal.alpha": self.alpha})
        require_at_least(0, {"conformal.every_n_epochs": self.every_n_epochs})


class ConformalEvaluation(PeriodicEvaluation):
    """Calibrates on the calibration images and measures on the test images. Nothing is selected by the result.

    Given `splitting`, which must come earlier among the callbacks, it also evaluates the split models whenever the
    concepts are those of the current weights.

    Attributes:
        calibration: The latest answers on the calibration images.
    """

    def __init__(self, settings: ConformalSettings, seed: int, splitting: FeatureSplitting | None = None) -> None:
        super().__init__(settings.every_n_epochs)
        self.settings = settings
        self.seed = seed
        self.splitting = splitting
        self.calibration: Predictions | None = None

    def evaluate(self, trainer: Trainer, module: Trainee) -> dict[str, dict[str, float]]:
        self.calibration = calibration = predict_split(trainer, "calibration")
        test = predict_split(trainer, "test")
        logits = {module.name: (calibration.logits, test.logits)}
        if self.splitting and self.splitting.step == trainer.global_step:
            for name, split in self.splitting.splits.items():
                logits[name] = split.logits(calibration.features), split.logits(test.features)
        results = {
            name: self._measure(calibration_logits, calibration.labels, test_logits, test.labels)
            for name, (calibration_logits, test_logits) in logits.items()
        }
        if datamodule(trainer).catalog.of("shifted"):
            shifted = predict_split(trainer, "shifted")
            for metrics in results.values():  # Splitting keeps the top-1.
                metrics["shifted_accuracy"] = classification_metrics(shifted.logits, shifted.labels)["accuracy"]
        return results

    def _measure(
        self, calibration_logits: Tensor, calibration_labels: Tensor, logits: Tensor, labels: Tensor
    ) -> dict[str, float]:
        metrics = classification_metrics(logits, labels)
        for name, score in {"thr": "thr", "aps": "aps" if self.settings.randomized else "aps_plain"}.items():
            result = conformal.evaluate(
                calibration_logits, calibration_labels, logits, labels, score, self.settings.alpha, self.seed
            )
            metrics |= {f"{name}_{key}": value for key, value in asdict(result).items()}
        return metrics
