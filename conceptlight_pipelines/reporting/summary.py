"""The tables that end a run of any method. With our own names they fit 80 columns."""

import re
from collections.abc import Mapping

from conceptlight.io.text_table import text_table
from conceptlight.methods import model_title, model_titles
from conceptlight.metrics import alphas_to_show, key_at

_COLUMNS = (
    ("", "balanced", "balanced_accuracy", ".1%"),
    ("", "NLL", "nll", ".3f"),
    ("THR", "fuzziness", "thr_fuzziness", ".3f"),
    ("THR", "coverage", "thr_coverage", ".1%"),
    ("THR", "size", "thr_set_size", ".2f"),
    ("APS", "fuzziness", "aps_fuzziness", ".3f"),
    ("APS", "coverage", "aps_coverage", ".1%"),
    ("APS", "size", "aps_set_size", ".2f"),
)


def of_models(metrics: Mapping[str, float], alpha: float) -> str:
    present = [key.removesuffix("/accuracy") for key in metrics if key.endswith("/accuracy")]
    names = {model: model_title(model) for model in [*filter(present.__contains__, model_titles()), *present]}
    rows = [["", *(column[0] for column in _COLUMNS)], ["", *(column[1] for column in _COLUMNS)]]
    for model, name in names.items():
        rows.append([name, *(format(metrics[f"{model}/{key}"], style) for *_, key, style in _COLUMNS)])
    lines = [_of_default_sets(metrics, names), "", text_table(rows)]
    lines.append(
        f"These are the papers' sets at {100 * (1 - alpha):g}%, which may be empty. Lower fuzziness is better."
    )
    shifted = {name: metrics[key] for model, name in names.items() if (key := f"{model}/shifted_accuracy") in metrics}
    if shifted:
        described = ", ".join(f"{name} {accuracy:.1%}" for name, accuracy in shifted.items())
        lines.append(f"Accuracy with misleading backgrounds: {described}.")
    return "\n".join(lines)


def _of_default_sets(metrics: Mapping[str, float], names: Mapping[str, str]) -> str:
    alphas = alphas_to_show(metrics, [name for name in names if name in model_titles()][-1])
    columns = [
        (alpha, *each) for alpha in alphas for each in (("set_size", "size", ".2f"), ("coverage", "covers", ".1%"))
    ]
    rows = [["", "", *(f"alpha {alpha:g}" * (key == "set_size") for alpha, key, *_ in columns)]]
    rows.append(["", "accuracy", *(title for *_, title, _ in columns)])
    for model, name in names.items():
        cells = ((metrics.get(key_at(f"{model}/{key}", alpha)), style) for alpha, key, _, style in columns)
        shown = ("-" if value is None else format(value, style) for value, style in cells)
        rows.append([name, f"{metrics[f'{model}/accuracy']:.1%}", *shown])
    note = "These are the sets that predict gives. Smaller is better."
    return "\n".join([text_table(rows), *[note] * bool(alphas)])


def of_sets(metrics: Mapping[str, float], model: str, n_short: int, needed: int) -> str:
    """Each kind of set that `predict` offers. `n_short` classes have fewer calibration images than are `needed`."""
    scores = [found[1] for key in metrics if (found := re.fullmatch(rf"{model}/(.+)_by_class_set_size", key))]
    rows = [[f"{model_title(model)}'s sets", "coverage", "worst class", "  size"]]
    rows[0] += ["coherence"] * any(f"{model}/{score}_coherence" in metrics for score in scores)
    for suffix, title in {"": "", "_by_cluster": ", clustered", "_by_class": ", class-conditional"}.items():
        for score in (each for each in scores if f"{model}/{each}{suffix}_set_size" in metrics):
            own = (
                metrics[f"{model}/{score}{suffix}_{key}"] for key in ("coverage", "worst_class_coverage", "set_size")
            )
            rows.append([score.upper() + title, *map(format, own, (".1%", ".1%", ".2f"))])
            coherence = metrics.get(f"{model}/{score}{suffix}_coherence")
            rows[-1] += ["-" if coherence is None else f"{coherence:.3f}"] * (len(rows[0]) - len(rows[-1]))
    note = f"{n_short} classes have fewer than {needed} calibration images, so they are in every class-conditional set."
    return "\n".join([text_table(rows), *[note] * bool(n_short)])
