"""The page's columns for the concepts, and its table of where the heatmaps find each part."""

from collections.abc import Mapping

from conceptlight.report.pieces import Cell, Column, Table

COLUMNS = {
    "Concepts": (
        Column("concept_accuracy", "Concept accuracy", ".1%", 1),
        Column("majority_concept_accuracy", "Always the majority value", ".1%"),
        *(Column(f"corrected_{n}_accuracy", f"Accuracy, {n}% corrected", ".1%", 1) for n in (10, 50, 100)),
    ),
}
_PLACES = {"pointing": "Pointing", "map": "mAP", "miou": "mIoU"}
_HEATMAPS = {"": "{}", "rollout_": "{}, rollout", "prior_": "{}, baseline"}


def localization(metrics: Mapping[str, float]) -> Table:
    every = [
        Column(f"dotcbm/{kind}{key}", form.format(title), ".2f", 1)
        for kind, form in _HEATMAPS.items()
        for key, title in _PLACES.items()
    ]
    columns = [column for column in every if column.key in metrics]
    parts = sorted(key.removeprefix("dotcbm/pointing_") for key in metrics if key.startswith("dotcbm/pointing_"))
    suffixes = [("All parts", ""), *((part, f"_{part}") for part in parts)] if columns else []
    keys = [(name, [column.key + suffix for column in columns]) for name, suffix in suffixes]
    rows = [(name, [Cell(f"{metrics[key]:.2f}") if key in metrics else Cell() for key in own]) for name, own in keys]
    return Table("Where the heatmaps find each part", "Part", columns, rows, {key for _, own in keys for key in own})
