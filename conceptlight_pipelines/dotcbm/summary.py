"""What is printed at the end of a DOT-CBM's run."""

from collections.abc import Mapping

from conceptlight.dotcbm.model import BottleneckSettings
from conceptlight.io.text_table import text_table
from conceptlight_pipelines.reporting.summary import of_models

_PLACE_COLUMNS = {"pointing": "pointing", "map": "mAP", "miou": "mIoU"}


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
    lines += ["", f"Where the heatmaps find each part, with {taught}:", text_table(rows)]
    return "\n".join([*lines, f"The baseline is {prior}, which ignores the concept."])
