"""The parts of the saved W&B workspace that all methods share. Each method puts its own together from them."""

from collections.abc import Mapping

from callbacks.wandb_logging.workspace import Curves, Picture, Section, Table

RESULTS = Section("Verdict and comparison", [Table("report/verdict"), Table("report/comparison")], columns=1)
CLASSES = Table("report/classes")

_SETS = {"fuzziness": "fuzziness", "set_size": "set size", "coverage": "coverage"}
_FIGURES = {
    "set_sizes": "Set size against coverage",
    "class_concepts": "What makes up each class",
    "confused_pair": "The two classes that are confused most",
    "confusion": "Confusion matrix",
    "classes": "Recall and coverage of each class",
}


def curves(title: str, stage: str, metric: str, *models: str) -> Curves:
    """A line for each model, over the epochs of one stage."""
    return Curves(title, f"{stage}/epoch", [f"{model}/{metric}" for model in models])


def conformal(stage: str, *models: str) -> Section:
    panels = [
        curves(f"{score.upper()} {title}", stage, f"{score}_{metric}", *models)
        for score in ("aps", "thr")
        for metric, title in _SETS.items()
    ]
    return Section("Conformal sets by epoch", panels)


def figures(own: Mapping[str, str]) -> Section:
    """The report's figures that every run has, and those of one method, as a title for each name."""
    panels = [Picture(title, f"report/{name}_figure") for name, title in {**_FIGURES, **own}.items()]
    return Section("Figures", panels, columns=2)


def training(title: str, stage: str, model: str) -> list[Curves]:
    return [
        curves(f"{title}: training loss", stage, "train_loss", model),
        Curves(f"{title}: accuracy", f"{stage}/epoch", [f"{model}/train_accuracy", f"{model}/accuracy"]),
    ]
