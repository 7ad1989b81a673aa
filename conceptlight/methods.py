"""The methods, and what shared code knows of each. This needs no torch, so `compare` starts at once."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pkgutil import resolve_name
from typing import Any

REGISTRY = {
    "qpm": "conceptlight.qpm.method:METHOD",
    "dotcbm": "conceptlight.dotcbm.method:METHOD",
}
"""Where each `Method` is, by the name that a config has as `method` and `model.json` as `kind`."""

BLACK_BOXES = {"probe": "Probe", "dense": "Dense"}
"""The titles of the models that cannot be read, which any method may train to compare itself with."""
BLACK_BOX_WORDS = {"probe": "a linear probe on the encoder", "dense": "the dense model"}


@dataclass(frozen=True, kw_only=True)
class Method:
    """Files are given as glob patterns from the run's folder.

    Attributes:
        stored_class: The import path of its `StoredModel`.
        models: The title of each of its readable models, by the name before the slash in `metrics.json`. They stand in
            the order of the tables, and the last is the model that a run stores.
        baseline: The model that `compare` gives the others' changes against.
        storing_stage: The stage that writes `model/`.
        files: By stage, what it writes beyond the files that every run has.
        large_files: Those that it writes again in many epochs, which therefore stay out of the run's record.
        figures: The names of its own figures that the report writes to `figures/`.
        count_features: From the content of `model.json`, how many pictures the report writes to `figures/features/`.
    """

    stored_class: str
    models: Mapping[str, str]
    baseline: str
    storing_stage: str
    files: Mapping[str, Sequence[str]]
    large_files: Sequence[str] = ()
    figures: Sequence[str] = ()
    count_features: Callable[[Mapping[str, Any]], int] | None = None

    @property
    def stored_model(self) -> str:
        return [*self.models][-1]


def registered() -> dict[str, Method]:
    return {name: resolve_name(path) for name, path in REGISTRY.items()}


def best_black_box(metrics: Mapping[str, float]) -> str | None:
    """The most accurate of those that a run has, against which a readable model is judged.

    >>> best_black_box({"probe/accuracy": 0.6, "dense/accuracy": 0.7, "qpm/accuracy": 0.8})
    'dense'
    """
    present = [name for name in BLACK_BOXES if f"{name}/accuracy" in metrics]
    return max(present, key=lambda name: metrics[f"{name}/accuracy"], default=None)


def model_titles() -> dict[str, str]:
    """Of all the models that `fit` makes, in the order of the tables."""
    return BLACK_BOXES | {name: title for method in registered().values() for name, title in method.models.items()}


def model_title(name: str) -> str:
    """What tables and figures call the model before the slash in a metric's key.

    >>> model_title("monoqpm"), model_title("ward2"), model_title("kmeans")
    ('MonoQPM', 'Ward2', 'kmeans')
    """
    return model_titles().get(name, name)
