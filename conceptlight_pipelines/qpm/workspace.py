"""The saved W&B workspace of QPM runs. It names no key that depends on what is known of the data."""

from callbacks.wandb_logging.workspace import Curves, Picture, Section, Table, Workspace
from conceptlight_pipelines.reporting import panels

_SPLIT = ("monoqpm", "ward1", "ward2")

WORKSPACE = Workspace(
    "qpm",
    "conceptlight QPM",
    [
        panels.RESULTS,
        Section(
            "Splitting by epoch",
            [
                panels.curves("Concepts per feature", "finetune", "concepts_per_feature", *_SPLIT),
                panels.curves("Effective concepts per feature", "finetune", "effective_concepts_per_feature", *_SPLIT),
                panels.curves("Negative log-likelihood", "finetune", "nll", "qpm", *_SPLIT),
            ],
        ),
        panels.conformal("finetune", "qpm", *_SPLIT),
        Section(
            "What the model sees",
            [
                Table("monoqpm/cards"),
                Table("monoqpm/features"),
                Picture("The parts", "report/parts_figure"),
                Picture("A CHiQPM's hierarchies", "report/hierarchy_figure"),
            ],
            columns=1,
        ),
        panels.figures({"ward_sweep": "Fuzziness under Ward's baseline", "temperature": "Fuzziness by temperature"}),
        Section("Classes", [panels.CLASSES], columns=1),
        Section(
            "Training",
            [
                *panels.training("Dense", "dense", "dense"),
                Curves("Assignment: the solver's objective", "assign/restart", ["assign/objective"]),
                *panels.training("QPM", "finetune", "qpm"),
            ],
        ),
    ],
)
