"""What is printed at the end of a QPM's run, and of the `split` command."""

from collections.abc import Mapping, Sequence

from conceptlight.conformal.nonconformity import HIERARCHICAL
from conceptlight.io.text_table import text_table
from conceptlight.methods import BLACK_BOX_WORDS, best_black_box, model_title
from conceptlight.report.words import score_title
from conceptlight_pipelines.reporting.summary import of_models

_SPLITTER_COLUMNS = (
    ("concepts", "a feature", "concepts_per_feature", ".2f"),
    ("THR", "fuzziness", "thr_fuzziness", ".3f"),
    ("APS", "fuzziness", "aps_fuzziness", ".3f"),
    ("", "NLL", "nll", ".3f"),
    ("similar:", "truth", "gt_concept_similarity", ".3f"),
    ("similar:", "DINO", "dino_concept_similarity", ".3f"),
)


def of_qpm(metrics: Mapping[str, float], alpha: float, is_rectified: bool = False) -> str:
    lines = [of_models(metrics, alpha)]
    if is_rectified:
        lines.append("This QPM is a CHiQPM: explain draws each image's hierarchy.")
    coherences = {score_title(each): metrics.get(f"monoqpm/{each}_coherence") for each in (HIERARCHICAL, "thr", "aps")}
    if known := ", ".join(f"{title} {value:.3f}" for title, value in coherences.items() if value is not None):
        lines.append(f"Coherence of MonoQPM's sets: {known}.")
    if rival := best_black_box(metrics):
        gap = 100 * (metrics["qpm/accuracy"] - metrics[f"{rival}/accuracy"])
        lines.append(f"Against the best black box, {BLACK_BOX_WORDS[rival]}, the QPM has {gap:+.1f} points.")
    if "naming/features" in metrics:
        lines += _of_names(metrics)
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


def _of_names(metrics: Mapping[str, float]) -> list[str]:
    counts = ("named_features", "features_with_a_look", "features")
    named, looks, total = (int(metrics[f"naming/{key}"]) for key in counts)
    half = f", and {looks - named} more only for their look" * (looks > named)
    gap = 100 * (metrics["qpm/accuracy"] - metrics["unnamed/accuracy"])
    return [
        f"{named} of {total} features have a model-labelled name{half}.",
        f"Against Unnamed, the same QPM trained without names, it has {gap:+.1f} points.",
    ]


def of_splitters(models: Sequence[str], metrics: Mapping[str, float], spread: Mapping[str, float]) -> str:
    """The columns of the paper's tables 4 and 5."""

    def cell(key: str, style: str) -> str:
        deviation = f"±{spread[key]:.3f}" if key in spread else ""
        return format(metrics[key], style) + deviation if key in metrics else "-"

    columns = [column for column in _SPLITTER_COLUMNS if any(f"{model}/{column[2]}" in metrics for model in models)]
    rows = [["", *(column[0] for column in columns)], ["", *(column[1] for column in columns)]]
    rows += [[model_title(m), *(cell(f"{m}/{key}", style) for *_, key, style in columns)] for m in models]
    notes = "Accuracy is the QPM's in every row. ± is the standard deviation over calibration splits."
    return "\n".join([text_table(rows), "", notes])
