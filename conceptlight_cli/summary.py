"""The table that ends a run."""

from collections.abc import Mapping

_MODEL_NAMES = {"dense": "Dense", "qpm": "QPM", "monoqpm": "MonoQPM"}
_COLUMNS = (
    ("", "accuracy", "accuracy", ".1%"),
    ("", "NLL", "nll", ".3f"),
    ("THR", "fuzziness", "thr_fuzziness", ".3f"),
    ("THR", "coverage", "thr_coverage", ".1%"),
    ("THR", "set size", "thr_set_size", ".2f"),
    ("APS", "fuzziness", "aps_fuzziness", ".3f"),
    ("APS", "coverage", "aps_coverage", ".1%"),
    ("APS", "set size", "aps_set_size", ".2f"),
)


def summary(metrics: Mapping[str, float], alpha: float) -> str:
    """Fits 80 columns."""
    rows = [["", *(column[0] for column in _COLUMNS)], ["", *(column[1] for column in _COLUMNS)]]
    for model, name in _MODEL_NAMES.items():
        rows.append([name, *(format(metrics[f"{model}/{key}"], style) for *_, key, style in _COLUMNS)])
    widths = [max(len(cell) for cell in column) for column in zip(*rows, strict=True)]
    lines = [" ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in rows]

    lines += ["", f"Sets aim at {100 * (1 - alpha):g}% coverage. Lower fuzziness and smaller sets are better."]
    found, effective = metrics["monoqpm/concepts_per_feature"], metrics["monoqpm/effective_concepts_per_feature"]
    distinct = f", {effective:.2f} of them with distinct classes" if effective < found else ""
    lines.append(f"MonoQPM found {found:.2f} concepts a feature{distinct}.")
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
