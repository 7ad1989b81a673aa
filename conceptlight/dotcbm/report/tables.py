"""The page's tables of how well the concepts are seen, and of where the heatmaps find each part."""

from collections.abc import Mapping

from conceptlight.report.pieces import Cell, Column, Table

COLUMNS = {
    "Concepts": (
        *(Column(f"corrected_{n}_accuracy", f"Accuracy, {n}% corrected", ".1%", 1) for n in (10, 50, 100)),
        Column("random_table_accuracy", "Accuracy with a random table", ".1%"),
    ),
}
_MEASURES = {
    "within_class_auc": ("AUC within a class", ".2f"),
    "transplant_follows": ("Transplant: the pasted part's concepts follow", ".0%"),
    "transplant_stays": ("Transplant: distant parts' concepts stay", ".0%"),
    "concept_accuracy": ("Agreement with the images' own labels", ".1%"),
    "recited_concept_accuracy": ("The same for the true class's row", ".1%"),
    "class_row_agreement": ("Agreement with the class's row", ".1%"),
    "majority_concept_accuracy": ("Always the majority value", ".1%"),
    "concepts_about_a_part": ("Concepts about a part", ",.0f"),
    "places_marked": ("Concepts whose place is marked", ",.0f"),
    "places_from_names": ("Concepts whose place comes from their name", ",.0f"),
    "places_unknown": ("Concepts whose place is unknown", ",.0f"),
    "shown_pointing": ("Pointing of the heatmaps that are shown", ".2f"),
    "shown_part_mean_pointing": ("The same as a mean over parts", ".2f"),
    "part_mean_pointing": ("Pointing of all heatmaps, as a mean over parts", ".2f"),
    "square_map": ("mAP of a square of constant size at the peak", ".2f"),
}
_PLACES = {"pointing": "Pointing", "map": "mAP", "miou": "mIoU"}
_HEATMAPS = {"": "{}", "rollout_": "{}, rollout", "prior_": "{}, baseline"}


def concepts(metrics: Mapping[str, float]) -> Table:
    own = {key: metrics[f"dotcbm/{key}"] for key in _MEASURES if f"dotcbm/{key}" in metrics}
    keys = {f"dotcbm/{key}" for key in own}
    if "concept_accuracy" in own and "recited_concept_accuracy" not in own:  # The images have no labels of their own.
        own["class_row_agreement"] = own.pop("concept_accuracy")
    rows = [(title, [Cell(format(own[key], style))]) for key, (title, style) in _MEASURES.items() if key in own]
    return Table("Are the concepts seen, and where?", "Measure", [Column("", "Value", "")], rows, keys)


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
