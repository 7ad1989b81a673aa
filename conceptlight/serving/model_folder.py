"""`RUN/model/`: everything that prediction needs, in JSON and safetensors.

`docs/reference/run-folder.md` gives the format.
"""

import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn

from conceptlight import __version__, methods
from conceptlight.arrays import Array
from conceptlight.conformal.hierarchy import Hierarchy
from conceptlight.conformal.nonconformity import LOGIT_SCORES, Score
from conceptlight.conformal.tuning import Tuning
from conceptlight.copies.seen import TRAINED_FILE, Seen
from conceptlight.errors import InputError, did_you_mean, first_line
from conceptlight.io.files import write_json, write_tensors
from conceptlight.io.images import Preprocessing
from conceptlight.io.pixel_ranges import WHOLE_RANGES
from conceptlight.io.plugins import import_class
from conceptlight.models.weights import load_exactly
from conceptlight.serving import calibrations, hub, traced
from conceptlight.serving.familiarity import TrainingDistance
from conceptlight.serving.name_tables import CLASSES, CONCEPTS, PARTS, Names, shown
from conceptlight.serving.wording import Concept

FORMAT_VERSION = 3

_DISTANCE_FILE = "distance.safetensors"


class Term(NamedTuple):
    """One feature's part of a class's logit."""

    feature: int
    name: str
    value: float
    share: float
    is_own: bool
    """Whether the class has the concept. A DOT-CBM also weighs those that it lacks."""
    is_active: bool = True
    """False if a MonoQPM found another concept of the feature in the image."""


class Look(NamedTuple):
    features: Tensor
    """[B, K]"""
    maps: Tensor
    """[B, K, rows, columns]"""
    distances: Tensor | None
    """[B], from the training images."""


@dataclass(frozen=True, eq=False, kw_only=True)
class StoredModel(ABC):
    """A calibrated model, in two halves: from images to K features, and from those to logits.

    The calibration images are kept as features [n, K] with labels [n], and not as scores, because features give the
    scores under any score function, and those of a QPM as well as of its MonoQPM. A model of format 1 has no
    `distance`, and one before format 3 no `tunings`, which are by the names of `heads`.
    """

    kind: ClassVar[str]

    class_names: list[str]
    preprocessing: Preprocessing
    calibration_features: Tensor
    calibration_labels: Tensor
    distance: TrainingDistance | None
    calibration_distances: Tensor | None
    tunings: Mapping[str, Tuning] = field(default_factory=dict)
    names: Names = field(default_factory=Names)

    @property
    @abstractmethod
    def network(self) -> nn.Module:
        """Holds all the weights."""

    @abstractmethod
    def description(self) -> dict[str, Any]:
        """This kind's own part of `model.json`."""

    @classmethod
    def foreign_class(cls, description: dict[str, Any]) -> str | None:
        """The path of a user's class that `rebuild` would import."""
        return None

    @classmethod
    @abstractmethod
    def rebuild(cls, description: dict[str, Any], weights: dict[str, Tensor]) -> dict[str, Any]:
        """This kind's own fields, with a network that `weights` can be loaded into."""

    @abstractmethod
    def _look(self, images: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The features and the maps of a `Look`, and the embeddings [B, D] that its distances are measured in."""

    @abstractmethod
    def logits(self, features: Tensor) -> Tensor:
        """[B, C]"""

    @abstractmethod
    def concept_list(self) -> list[Concept]:
        """All M of them."""

    @abstractmethod
    def activations(self, features: Tensor) -> Tensor:
        """[B, M]"""

    @abstractmethod
    def terms(self, features: Tensor, label: int) -> tuple[list[Term], float]:
        """For one image's features [K]: the terms of a class's logit, and the constant that completes it."""

    @abstractmethod
    def named_concepts(self, features: Tensor, label: int) -> dict[str, float]:
        """What one image's features [K] say, for the class that was predicted."""

    def model_labelled(self, label: int) -> list[str]:
        """The keys of `named_concepts` that hold a name which a model gave."""
        return []

    def look(self, images: Tensor) -> Look:
        """At resized uint8 images."""
        features, maps, embeddings = self._look(images)
        return Look(features, maps, self.distance(embeddings) if self.distance else None)

    def embeddings(self, images: Tensor) -> Tensor:
        """[B, D], in which `look` measures the distances."""
        return self._look(images)[2]

    def modules(self) -> nn.Module:
        """All that `look` runs, to move it to a device."""
        return nn.ModuleList(filter(None, [self.network, self.distance]))

    @property
    def name(self) -> str:
        """In `metrics.json`."""
        return self.kind

    @property
    def tuning(self) -> Tuning:
        return self.tunings.get(self.name, Tuning())

    def as_model(self, name: str) -> Self:
        """One of `heads`."""
        if name not in self.heads():
            raise InputError(f"model cannot be {name!r}. This one holds: {', '.join(self.heads())}.")
        return self

    @cached_property
    def display_names(self) -> list[str]:
        """What people are shown for each class. Programs get `class_names`."""
        return shown(self.class_names, self.names.classes)

    def assignment(self) -> Array:
        """bool [C, K]: whether a class has any concept of a feature."""
        has = np.zeros((len(self.class_names), self.calibration_features.shape[1]), bool)
        for concept in self.concept_list():
            has[concept.classes, concept.feature] = True
        return has

    def typical_values(self) -> Array:
        """[2, K]: of each feature in an image that lacks it, and in one that has it."""
        return np.repeat([[0.0], [1.0]], self.calibration_features.shape[1], axis=1)

    def with_typical_values(self, features: Array, labels: Array) -> Self:
        """Those of the training images, if this kind's features have no scale of their own."""
        return self

    def part_keys(self) -> dict[int, str]:
        """By each part's number, what tables and corrections call it. For a concept, that is its `wording.tag`."""
        numbers = {part.number for each in self.concept_list() if (part := each.wording.part)}
        return {number: str(number) for number in sorted(numbers)}

    def concept_keys(self) -> set[str]:
        """All that `concept_names.csv` may name."""
        return {each.wording.tag for each in self.concept_list()}

    def with_users_names(self, folder: Path) -> Self:
        keys = {CLASSES: set(self.class_names), PARTS: set(self.part_keys().values()), CONCEPTS: self.concept_keys()}
        return replace(self, names=Names(*(table.read(folder, own) for table, own in keys.items())))

    def heads(self) -> dict[str, Callable[[Tensor], Tensor]]:
        """From features to logits, for each model of `metrics.json` that this one holds."""
        return {self.kind: self.logits}

    def scores(self) -> Mapping[str, Score]:
        """Those that its prediction sets can be made by. A kind of model may add its own, which are given CPU tensors.

        The logit scores must stay as they are, since an exported `predict.py` computes them itself.
        """
        return LOGIT_SCORES

    def hierarchy(self) -> Hierarchy | None:
        """Over `activations`, if the model has one."""
        return None

    def correctable(self) -> list[str]:
        """The names of the features, if they are concepts from 0 to 1 that a person can set."""
        return []


def write_model(folder: Path, model: StoredModel, trained: Seen, calibrated: Seen) -> None:
    assert model.distance is not None
    write_tensors(folder / "weights.safetensors", model.network.state_dict())
    write_tensors(folder / _DISTANCE_FILE, model.distance.state_dict())
    write_tensors(folder / TRAINED_FILE, trained.tensors())
    first = model.calibration_features, model.calibration_labels, model.calibration_distances
    calibrations.write(folder, 0, *first, calibrated)
    CLASSES.write(folder, model.class_names, model.names.classes)
    CONCEPTS.write(folder, filter(None, (each.wording.tag for each in model.concept_list())), model.names.concepts)
    if parts := model.part_keys():
        PARTS.write(folder, parts.values(), model.names.parts)
    description = {
        "format_version": FORMAT_VERSION,
        "conceptlight_version": __version__,
        "kind": model.kind,
        "class_names": model.class_names,
        "preprocessing": asdict(model.preprocessing),
        "tunings": {name: asdict(tuning) for name, tuning in model.tunings.items() if name in model.heads()},
    }
    traced.write_trace(folder, model.network, description | model.description())
    write_json(folder / "model.json", description | model.description())  # Last: with it, the folder is complete.


def find_model(path: Path) -> Path:
    """The model's folder, given that or its run's."""
    for folder in (path, path / "model"):
        if (folder / "model.json").is_file():
            return folder
    if (path / "state.json").is_file():
        raise InputError(f"{path} is not finished. Go on with: conceptlight fit --config {path / 'config.yaml'}")
    siblings = [each.name for each in path.parent.iterdir()] if not path.exists() and path.parent.is_dir() else []
    hint = did_you_mean(path.name, siblings) or " Give a run folder that `fit` has ended, or its model/."
    raise InputError(f"There is no finished model in {path}.{hint}")


def fetch_model(path: Path) -> Path:
    """As `find_model`, for reading only. The path may also be a name on the Hugging Face Hub."""
    return find_model(hub.downloaded(path) if hub.is_on_the_hub(path) else path)


def run_around(folder: Path) -> Path | None:
    """The run whose own `model/` this is."""
    folder = folder.resolve()
    return folder.parent if folder.name == "model" and (folder.parent / "state.json").is_file() else None


def format_of(folder: Path) -> int:
    """Of a model that `read_model` has opened."""
    return json.loads((folder / "model.json").read_bytes())["format_version"]


def read_model(
    folder: Path, *, trust_code: bool = False, calibration: int | None = None, by_trace: bool = False
) -> StoredModel:
    """The model on the CPU, in eval mode. This needs no network, and runs no user's code unless `trust_code`.

    Args:
        calibration: Its number. By default the latest.
        by_trace: Open it quickly if it has a trace. It then serves only to `look` at images on the CPU.
    """
    try:
        description = json.loads((folder / "model.json").read_text(encoding="utf-8"))
        if description["format_version"] > FORMAT_VERSION:
            raise InputError(
                f"{folder} has format version {description['format_version']}, so a newer conceptlight wrote it. "
                f"This one reads up to version {FORMAT_VERSION}. Upgrade to read it."
            )
        if is_first_format := description["format_version"] == 1:
            description["preprocessing"]["pixel_ranges"] = asdict(WHOLE_RANGES)
        description["trace"] = traced.read_trace(folder, description) if by_trace else None
        weights = load_file(folder / "weights.safetensors")
        features, labels, distances = calibrations.read(folder, calibration)
        kind = resolve_name(methods.registered()[description["kind"]].stored_class)
        if (foreign := kind.foreign_class(description)) is not None:
            if not trust_code:
                raise InputError(
                    f"{folder} names {foreign!r:.200}, which is not one of conceptlight's classes. Loading it runs its "
                    "code. If you trust the model, pass trust_code=True, or --trust_config on the command line."
                )
            import_class(str(foreign), str(folder / "model.json"), [folder, folder.resolve().parent])
        with torch.random.fork_rng(devices=[]):  # Opening a model must not move the caller's random numbers.
            model = kind(
                class_names=description["class_names"],
                preprocessing=Preprocessing.of(description["preprocessing"]),
                calibration_features=features,
                calibration_labels=labels,
                distance=None if is_first_format else TrainingDistance(**load_file(folder / _DISTANCE_FILE)),
                calibration_distances=distances,
                tunings={name: Tuning(**own) for name, own in description.get("tunings", {}).items()},
                **kind.rebuild(description, weights),
            )
        if foreign:
            load_exactly(model.network, weights, str(folder), f"Restore {foreign} to what it was in training.")
        else:
            model.network.load_state_dict(weights)
        model.network.eval()
        _check_whole(model, weights)
    except InputError:
        raise
    except (OSError, LookupError, TypeError, ValueError, RuntimeError, SafetensorError) as error:
        reason = f"{type(error).__name__}: {first_line(error):.150}"
        raise InputError(f"{folder} is damaged or incomplete ({reason}). Copy it from its run again.") from error
    return model.with_users_names(folder)


def _check_whole(model: StoredModel, weights: dict[str, Tensor]) -> None:
    features, labels = model.calibration_features, model.calibration_labels
    distances = [] if model.calibration_distances is None else [model.calibration_distances]
    measure = model.distance.buffers() if model.distance else []
    if not all(each.isfinite().all() for each in (features, *distances, *measure, *weights.values())):
        raise ValueError("some values are not finite")
    with torch.no_grad():
        n_classes = model.logits(features[:1]).shape[1]
    if len(features) != len(labels) or not 0 <= labels.min() <= labels.max() < n_classes == len(model.class_names):
        raise ValueError("its classes, weights and calibration do not match")
    if any(len(each.clusters or model.class_names) != n_classes for each in model.tunings.values()):
        raise ValueError("its classes and their clusters do not match")
    if [each.shape for each in distances] != [labels.shape] * bool(model.distance):
        raise ValueError("its distances and calibration do not match")
