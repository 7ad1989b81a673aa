"""The tables that end a run. With our own names they fit 80 columns."""

from collections.abc import Mapping, Sequence

from conceptlight.dotcbm.model import BottleneckSettings
from conceptlight.runs.finished_runs import MODEL_NAMES

_SPLITTER_COLUMNS = (
    ("concepts", "a feature", "concepts_per_feature", ".2f"),
    ("THR", "fuzziness", "thr_fuzziness", ".3f"),
    ("APS", "fuzziness", "aps_fuzziness", ".3f"),
    ("", "NLL", "nll", ".3f"),
    ("similar:", "truth", "gt_concept_similarity", ".3f"),
    ("similar:", "DINO", "dino_concept_similarity", ".3f"),
)
_PLACE_COLUMNS = {"pointing": "pointing", "map": "mAP", "miou": "mIoU"}
_COLUMNS = (
    ("", "accuracy", "accuracy", ".1%"),
    ("", "balanced", "balanced_accuracy", ".1%"),
    ("", "NLL", "nll", ".3f"),
    ("THR", "fuzziness", "thr_fuzziness", ".3f"),
    ("THR", "coverage", "thr_coverage", ".1%"),
    ("THR", "size", "thr_set_size", ".2f"),
    ("APS", "fuzziness", "aps_fuzziness", ".3f"),
    ("APS", "coverage", "aps_coverage", ".1%"),
    ("APS", "size", "aps_set_size", ".2f"),
)


def of_qpm(metrics: Mapping[str, float], alpha: float) -> str:
    lines = [of_models(metrics, alpha)]
    if "probe/accuracy" in metrics:
        gap = 100 * (metrics["qpm/accuracy"] - metrics["probe/accuracy"])
        lines.append(f"Against the black box, a linear probe on CLS, the QPM has {gap:+.1f} points of accuracy.")
    found, effective = metrics["monoqpm/concepts_per_feature"], metrics["monoqpm/effective_concepts_per_feature"]
    distinct = f", {effective:.2f} of them with distinct classes" if effective < found else ""
    lines.append(f"MonoQPM found {found:.2f} concepts a feature{distinct}.")
    lines.append("Ward1 and Ward2 are the baseline, which makes 2 and 3 where there are classes enough.")
    if "qpm/mixed_origin_features" in metrics:
        before, after = int(metrics["qpm/mixed_origin_features"]), int(metrics["monoqpm/mixed_origin_features"])
        lines.append(
            f"{before} features served two families of classes; {before - after} of them were split by family."
        )
    if "monoqpm/gt_concept_similarity" in metrics:
        similarities = metrics["qpm/gt_concept_similarity"], metrics["monoqpm/gt_concept_similarity"]
        lines.append(
            "Similarity of classes that share a concept: {:.3f} in QPM, {:.3f} in MonoQPM.".format(*similarities)
        )
    return "\n".join(lines)


def of_dotcbm(metrics: Mapping[str, float], alpha: float, settings: BottleneckSettings, n_keypoint_images: int) -> str:
    lines = [of_models(metrics, alpha)]
    own = {key.removeprefix("dotcbm/"): value for key, value in metrics.items() if key.startswith("dotcbm/")}
    right, majority = own["concept_accuracy"], own["majority_concept_accuracy"]
    tenth, every = own["corrected_10_accuracy"], own["corrected_100_accuracy"]
    lines.append(f"Concept accuracy is {right:.1%}; always the majority value gives {majority:.1%}.")
    lines.append(f"With the most uncertain tenth corrected, accuracy is {tenth:.1%}; with all, {every:.1%}.")
    if "pointing" not in own:
        return "\n".join([*lines, "No test image has a concept's part marked, so the heatmaps are unchecked."])

    kinds = {"": "plan"} if settings.transport else {"": "Grad-CAM", "rollout_": "rollout"}
    kinds["prior_"] = "baseline"
    parts = sorted(key.removeprefix("pointing_") for key in own if key.startswith("pointing_"))
    rows = [
        ["", *(cell for title in kinds.values() for cell in (title, "", ""))],
        ["", *(name for _ in kinds for name in _PLACE_COLUMNS.values())],
    ]
    for name, suffix in {"all parts": "", **{part: f"_{part}" for part in parts}}.items():
        rows.append([name, *(f"{own[kind + key + suffix]:.2f}" for kind in kinds for key in _PLACE_COLUMNS)])
    taught = (
        f"keypoints from {n_keypoint_images} images" if n_keypoint_images else "no keypoints (see keypoints.images)"
    )
    prior = "CLS attention" if settings.patch_prior == "uniform" and not n_keypoint_images else "the patch prior"
    lines += ["", f"Where the heatmaps find each part, with {taught}:", *aligned(rows)]
    return "\n".join([*lines, f"The baseline is {prior}, which ignores the concept."])


def of_splitters(models: Sequence[str], metrics: Mapping[str, float], spread: Mapping[str, float]) -> str:
    """The columns of the paper's tables 4 and 5."""

    def cell(key: str, style: str) -> str:
        deviation = f"±{spread[key]:.3f}" if key in spread else ""
        return format(metrics[key], style) + deviation if key in metrics else "-"

    columns = [column for column in _SPLITTER_COLUMNS if any(f"{model}/{column[2]}" in metrics for model in models)]
    rows = [["", *(column[0] for column in columns)], ["", *(column[1] for column in columns)]]
    rows += [[MODEL_NAMES.get(m, m), *(cell(f"{m}/{key}", style) for *_, key, style in columns)] for m in models]
    notes = "Accuracy is the QPM's in every row. ± is the standard deviation over calibration splits."
    return "\n".join([*aligned(rows), "", notes])


def of_models(metrics: Mapping[str, float], alpha: float) -> str:
    present = [key.removesuffix("/accuracy") for key in metrics if key.endswith("/accuracy")]
    names = {model: MODEL_NAMES.get(model, model) for model in [*filter(present.__contains__, MODEL_NAMES), *present]}
    rows = [["", *(column[0] for column in _COLUMNS)], ["", *(column[1] for column in _COLUMNS)]]
    for model, name in names.items():
        rows.append([name, *(format(metrics[f"{model}/{key}"], style) for *_, key, style in _COLUMNS)])
    lines = aligned(rows)
    lines += ["", f"Sets aim at {100 * (1 - alpha):g}% coverage. Lower fuzziness and smaller set size are better."]
    shifted = {name: metrics[key] for model, name in names.items() if (key := f"{model}/shifted_accuracy") in metrics}
    if shifted:
        described = ", ".join(f"{name} {accuracy:.1%}" for name, accuracy in shifted.items())
        lines.append(f"Accuracy with misleading backgrounds: {described}.")
    return "\n".join(lines)


def of_sets(metrics: Mapping[str, float], model: str, n_short: int, needed: int) -> str:
    """Each kind of set that `predict` offers. `n_short` classes have fewer calibration images than are `needed`."""
    rows = [[f"{MODEL_NAMES[model]}'s sets", "coverage", "worst class", "  size"]]
    for suffix, title in {"": "", "_by_class": ", class-conditional"}.items():
        for score in ("thr", "aps", "raps"):
            own = (
                metrics[f"{model}/{score}{suffix}_{key}"] for key in ("coverage", "worst_class_coverage", "set_size")
            )
            rows.append([score.upper() + title, *map(format, own, (".1%", ".1%", ".2f"))])
    note = f"{n_short} classes have fewer than {needed} calibration images, so they are in every class-conditional set."
    return "\n".join([*aligned(rows), *[note] * bool(n_short)])


def aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(len(cell) for cell in column) for column in zip(*rows, strict=True)]
    return [" ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]).rstrip() for row in rows]
