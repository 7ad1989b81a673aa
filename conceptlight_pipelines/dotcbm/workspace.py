"""The saved W&B workspace of DOT-CBM runs. It names no key that needs marked parts."""

from callbacks.wandb_logging.workspace import Curves, Section, Table, Workspace
from conceptlight.dotcbm.interventions import ORDERS
from conceptlight_pipelines.reporting import panels

WORKSPACE = Workspace(
    "dotcbm",
    "conceptlight DOT-CBM",
    [
        panels.RESULTS,
        Section(
            "Concepts",
            [
                Curves(
                    "Agreement with the class's row",
                    "concepts/epoch",
                    ["dotcbm/class_row_agreement", "dotcbm/majority_concept_accuracy"],
                ),
                Curves(
                    "Accuracy as concepts are corrected",
                    "interventions/corrected",
                    [f"interventions/{order}" for order in ORDERS],
                ),
            ],
            columns=2,
        ),
        panels.conformal("head", "dotcbm"),
        panels.figures({}),
        Section("Heatmaps and classes", [Table("dotcbm/heatmaps"), Table("dotcbm/places"), panels.CLASSES], columns=1),
        Section(
            "Training",
            [
                panels.curves("Concepts: training loss", "concepts", "train_loss", "concepts"),
                panels.curves("Concepts: Sinkhorn's marginal error", "concepts", "train_marginal_error", "concepts"),
                *panels.training("Head", "head", "dotcbm"),
            ],
            columns=2,
        ),
    ],
)
